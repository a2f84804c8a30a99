// SPDX-License-Identifier: GPL-2.0

//! Works out what the settings file must say for it and its drop-ins to give some settings.

use super::{
    changes::{self, Change, Step, Subject},
    layers::{self, Layers},
    place::Place,
    reader::{self, Layer, VERSION},
    values::{Cm, Values},
    writer::Document,
};
use crate::error::{Kind, Result};
use logic::settings::Setting;

pub struct Rewritten {
    /// The new text, unless the files say all that they can already.
    pub text: Option<String>,
    /// What a restore would still change, because a drop-in has the last word.
    pub overridden: Vec<Change>,
    /// Why some of the old text is not in the new.
    pub dropped: Option<String>,
}

/// Rewrites the main file, which is called `name`. Without `cm`, it keeps that part and its version.
pub fn rewrite(name: &str, old: &Layers, cm: Option<&Cm>, target: &Values) -> Result<Rewritten> {
    let (mut document, main, dropped) = match old.main.as_ref().map(|main| salvage(name, main)) {
        Some((Some((document, main)), dropped)) => (document, main, dropped),
        Some((None, Some(why))) if cm.is_none() => return Err(Kind::Invalid.because(why)),
        other => {
            let document = Document::new(VERSION);
            let main = Layer::parse(name, document.to_string().as_bytes(), false);
            (document, main, other.and_then(|(_, dropped)| dropped))
        }
    };
    if let Some(cm) = cm {
        let own = main.cm?;
        document.set_version(VERSION);
        document.edit_cm(
            &own,
            &share_of_cm(cm, &own, &layers::stack_cm(&old.drop_ins)?),
        );
    }
    let (own, later) = (main.target?, layers::stack_target(&old.drop_ins)?);
    let mut wanted = share(target, &own, &later);
    if !later.is_empty() {
        let has_news = |setting| target.get(setting) != Place::Target.default(setting).as_ref();
        wanted.retain(|setting| own.has(setting) || has_news(setting));
    }
    document.edit_target(&own, &wanted);

    let text = document.to_string();
    let new = Layers {
        main: Some(Layer::parse(name, text.as_bytes(), false)),
        drop_ins: old.drop_ins.clone(),
    };
    // At a boot, what version 1 leaves out has its default too.
    let after = new.merged_as(VERSION).into_settings()?;
    let before = old.merged_as(VERSION).into_settings();
    let is_same = old.exist() && before.is_ok_and(|before| before == after);

    let mut overridden = cm.map_or(Vec::new(), |cm| changes::of_cm(cm, &after.cm));
    let of_target = Subject::Target.compare(target, &after.target).into_iter();
    overridden.extend(of_target.filter(|one| matches!(one.step, Step::Set { from: Some(_), .. })));
    Ok(Rewritten {
        text: (!is_same).then_some(text),
        overridden,
        dropped: dropped.filter(|_| !is_same),
    })
}

/// Returns as much of `main` as has no fault, and the fault.
fn salvage(name: &str, main: &Layer) -> (Option<(Document, Layer)>, Option<String>) {
    let (text, fault) = match (&main.cm, &main.target) {
        (Ok(_), Ok(_)) => (main.text.clone(), None),
        (Err(fault), _) => (reader::section(&main.text, true, ""), Some(fault)),
        (_, Err(fault)) => (reader::section(&main.text, false, ""), Some(fault)),
    };
    let fault = fault.map(|fault| fault.message.clone());
    let layer = Layer::parse(name, text.as_bytes(), false);
    match Document::parse(&text) {
        Some(document) if layer.cm.is_ok() && layer.target.is_ok() => {
            (Some((document, layer)), fault)
        }
        _ => (
            None,
            fault.or(Some(format!("{name} has a GUID that needs quotes"))),
        ),
    }
}

/// The main file's share of `wanted`. Where a drop-in has a `later` value, it keeps its `own`.
fn share(wanted: &Values, own: &Values, later: &Values) -> Values {
    let (mut share, mut kept) = (wanted.clone(), own.clone());
    share.retain(|setting| !later.has(setting));
    kept.retain(|setting| later.has(setting));
    share.extend(kept);
    share
}

fn share_of_cm(wanted: &Cm, own: &Cm, later: &Cm) -> Cm {
    let none = Values::default();
    let rules = wanted.rules.iter().filter_map(|(name, wanted)| {
        let (own, later) = (own.rules.get(name), later.rules.get(name));
        let rule = share_of_rule(wanted, own.unwrap_or(&none), later.unwrap_or(&none));
        let has_news = || !rule.clone().abridged(Place::Rule).is_empty();
        (own.is_some() || later.is_none() || has_news()).then(|| (name.clone(), rule))
    });
    Cm {
        host: share(&wanted.host, &own.host, &later.host),
        rules: rules.collect(),
    }
}

fn share_of_rule(wanted: &Values, own: &Values, later: &Values) -> Values {
    let mut rule = share(wanted, own, later);
    let mut merged = rule.clone();
    merged.extend(later.clone());
    let is_needed = merged.matches_all() && !later.is_on(Setting::MatchAll);
    let match_all = rule.matches_all() && (is_needed || own.is_on(Setting::MatchAll));
    rule.set(Setting::MatchAll, match_all.into());
    rule
}
