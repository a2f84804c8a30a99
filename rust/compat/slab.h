/* SPDX-License-Identifier: GPL-2.0 */
/* Included in every C file on a kernel that has no typed allocators. */

#define kzalloc_obj(object) kzalloc(sizeof(object), GFP_KERNEL)
#define kzalloc_objs(object, count) kcalloc(count, sizeof(object), GFP_KERNEL)
