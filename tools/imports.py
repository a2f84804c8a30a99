#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Fails if files of a Rust crate import each other in a circle.

Takes the root file of each crate. A re-export counts as an import of the file
that defines the name, not of the one that passes it on.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Name = tuple[str, ...]

NOISE = re.compile(
    r'//.*|"(?:\\[\s\S]|[^"\\])*"|\'"\'|^#\[cfg\(test\)\]\nmod \w+ \{[\s\S]*', re.M
)
USE = re.compile(r"^ *(pub(?:\(\w+\))? )?use ([^;]+);", re.M)


def paths(tree: str) -> Iterator[Name]:
    """The paths that a `use` tree names."""
    stack: list[Name] = [()]
    path: Name = ()
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            stack.append(stack[-1] + path)
        elif token in ",}":
            if path:
                yield stack[-1] + tuple(part for part in path if part != "self")
            if token == "}":
                stack.pop()
        else:
            path += (token,)
            continue
        path = ()


class Crate:
    """The files of a crate, and what each names."""

    def __init__(self, root: Path) -> None:
        self.files: dict[Name, Path] = {}
        self.exports: dict[Name, Name] = {}
        self.named: dict[Name, list[Name]] = {}
        self.read((), root, root.parent)

    def read(self, module: Name, file: Path, folder: Path) -> None:
        text = NOISE.sub("", file.read_text())
        self.files[module], self.named[module] = file, []
        for child in re.findall(r"\bmod (\w+);", text):
            if (folder / f"{child}.rs").exists():
                self.read((*module, child), folder / f"{child}.rs", folder / child)
        for public, tree in USE.findall(text):
            for path in paths(tree):
                if public:
                    self.exports[(*module, path[-1])] = absolute(module, path)
                else:
                    self.named[module].append(path)
        body = USE.sub("", text)
        self.named[module] += [
            tuple(m.split("::")) for m in re.findall(r"\w+(?:::\w+)+", body)
        ]
        used = set(re.findall(r"(?<!mod )\b\w+", body))
        self.named[module] += [
            n[-1:] for n in self.exports if n[:-1] == module and n[-1] in used
        ]

    def owner(self, name: Name) -> Name:
        """The module that defines `name`."""
        depth = max(
            depth for depth in range(len(name) + 1) if name[:depth] in self.files
        )
        target = self.exports.get(name[: depth + 1], name[: depth + 1])
        if target == name[: depth + 1]:
            return name[:depth]
        return self.owner(target + name[depth + 1 :])

    def imports(self, module: Name) -> set[Path]:
        # Importing a module says nothing yet: the paths that start with its name do.
        names = [
            absolute(module, path) for path in self.named[module] if path != ("super",)
        ]
        aliases = {name[-1]: name for name in names if name in self.files and name}
        names += [aliases[p[0]] + p[1:] for p in self.named[module] if p[0] in aliases]
        # `module!` defines this name for the files below it, as `#[vtable]` needs it.
        names = [name for name in names if name != ("LocalModule",)]
        owners = {self.owner(name) for name in names if name not in self.files}
        return {self.files[owner] for owner in owners - {module}}


def absolute(module: Name, path: Name) -> Name:
    if path[0] == "crate":
        return path[1:]
    if path[0] == "super" and len(path) > 1:
        return absolute(module[:-1], path[1:])
    return module + path


def main() -> int:
    status = 0
    for root in sys.argv[1:]:
        crate = Crate(Path(root))
        graph = {file: crate.imports(module) for module, file in crate.files.items()}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            print("import circle:", " -> ".join(map(str, reversed(error.args[1]))))
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
