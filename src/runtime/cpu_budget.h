#pragma once

namespace ingot::runtime {

/// The processors that the process's affinity mask allows.
int cpus_in_affinity_mask();

/// The tightest CPU quota of the process's cgroup and its ancestors, version 1 or 2, in
/// processors and rounded up; INT_MAX for none. The arguments are for tests.
int cpus_in_cgroup_quota(const char* membership = "/proc/self/cgroup",
                         const char* root = "/sys/fs/cgroup");

}  // namespace ingot::runtime
