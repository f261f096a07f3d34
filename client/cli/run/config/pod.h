/* What a pod of Kubernetes knows of its job, without asking the API server.
 *
 * A pod of an Indexed Job has JOB_COMPLETION_INDEX, and is JOB-INDEX.SUBDOMAIN to the others. JobSet and
 * Kubeflow Trainer make such Jobs. A PyTorchJob has a service for each pod, with the pod's name. Kubeflow
 * also sets torchrun's variables, which torchrun_variables.h reads. */
#ifndef CLIENT_CLI_RUN_CONFIG_POD_H
#define CLIENT_CLI_RUN_CONFIG_POD_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/config/hostlist.h"

bool pod_is_here(void);

/* In an Indexed Job, or else NULL. */
const char *pod_index(void);

/* The name of the Indexed Job's first pod. Prints what is wrong. */
bool pod_find_first(uint32_t pods, char host[HOST_BYTES_MAX + 1]);

/* A replacement has another address, but the same name. This gives that name if the meeting's host shows
 * how the job's pods name each other, and otherwise returns false. */
bool pod_find_own_name(const char *meeting_host, char address[HOST_BYTES_MAX + 1]);

/* As a number. Leaves the address as it is if the pod's name does not resolve. */
void pod_find_own_address(char address[HOST_BYTES_MAX + 1]);

#endif
