/* The types of setting that describe a sandbox. They take the shapes that Docker's tools take, and fill
 * their fields in the one form that spec.h gives. */
#pragma once

#include "config/setting.h"

/* char * */
extern const struct setting_type setting_image, setting_docker_host, setting_user, setting_container,
    setting_workdir;

/* struct strlist. A command that is a string becomes one item. */
extern const struct setting_type setting_env, setting_labels, setting_pairs, setting_volumes, setting_tmpfs,
    setting_modules, setting_shell, setting_command;

/* struct gpus */
extern const struct setting_type setting_gpus;

/* struct strlist, sorted and without repeats */
extern const struct setting_type setting_packages;
