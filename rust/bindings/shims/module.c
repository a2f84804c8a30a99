// SPDX-License-Identifier: GPL-2.0

#include <linux/gfp.h>
#include <linux/kobject.h>
#include <linux/kstrtox.h>
#include <linux/module.h>
#include <linux/sysfs.h>

/*
 * Reads an int from /sys/module/MODULE/parameters/NAME, whether sysfs is
 * mounted or not. The module must be built in, or be one that we import from.
 */
int cmx_shim_read_module_param(const char *module, const char *name, int *value)
{
	struct kset *modules = THIS_MODULE->mkobj.kobj.kset;
	struct kobject *kobj = modules ? kset_find_obj(modules, module) : NULL;
	struct kernfs_node *dir = kobj ? sysfs_get_dirent(kobj->sd, "parameters") : NULL;
	struct kernfs_node *file = dir ? sysfs_get_dirent(dir, name) : NULL;
	char *page = (char *)get_zeroed_page(GFP_KERNEL);
	int ret = page ? -ENOENT : -ENOMEM;

	if (file && page) {
		/* As module_attr_show() does. */
		const struct module_attribute *attr =
			container_of(file->priv, struct module_attribute, attr);

		ret = attr->show(attr, container_of(kobj, struct module_kobject, kobj), page);
		if (ret >= 0)
			ret = kstrtoint(page, 10, value);
	}
	free_page((unsigned long)page);
	sysfs_put(file);
	sysfs_put(dir);
	kobject_put(kobj);
	return ret;
}
