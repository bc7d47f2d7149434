/* Reading the options of a `k8s` sandbox. Private to this folder. */
#pragma once

#include "config/setting.h"
#include "config/spec.h"

extern const struct setting_type setting_resources;   /* struct resources */
extern const struct setting_type setting_tolerations; /* char * */
extern const struct setting_type setting_object_name; /* char * */

/* For a spec whose options have been read: refuses what a pod cannot be given, and settles its limits. */
bool spec_settle_pod(struct spec *spec, const struct node *options, const struct node *defaults,
                     struct error *err);
