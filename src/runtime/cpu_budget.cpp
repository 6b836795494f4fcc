#include "runtime/cpu_budget.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/status.h"

namespace ingot::runtime {
namespace {

/// Up to two numbers from a file. They stay 0 if it is missing or says "max".
struct Numbers {
  long long first = 0;
  long long second = 0;
};

Numbers read_numbers(const char* folder, const char* group, const char* name) {
  std::FILE* file = std::fopen(Text().append("%s%s/%s", folder, group, name).c_str(), "re");
  if (file == nullptr) return {};
  Numbers numbers;
  if (char line[64]; std::fgets(line, sizeof line, file) != nullptr) {
    char* rest = nullptr;
    numbers.first = std::strtoll(line, &rest, 10);
    numbers.second = std::strtoll(rest, nullptr, 10);
  }
  std::fclose(file);
  return numbers;
}

int cpus_in(long long quota, long long period) {
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<long long>((quota - 1) / period + 1, INT_MAX));
}

int quota_of_v2(const char* root, const char* group) {
  const auto [quota, period] = read_numbers(root, group, "cpu.max");
  return cpus_in(quota, period);
}

int quota_of_v1(const char* root, const char* group) {
  Text folder;
  folder.append("%s/cpu", root);
  return cpus_in(read_numbers(folder.c_str(), group, "cpu.cfs_quota_us").first,
                 read_numbers(folder.c_str(), group, "cpu.cfs_period_us").first);
}

}  // namespace

int cpus_in_affinity_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(getpid(), sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return CPU_SETSIZE;  // The call fails only on a machine with more than the mask holds.
}

int cpus_in_cgroup_quota(const char* membership, const char* root) {
  std::FILE* file = std::fopen(membership, "re");
  if (file == nullptr) return INT_MAX;
  int cpus = INT_MAX;
  // A line is "id:controllers:/group", and version 2 has no controllers.
  for (char line[1024]; std::fgets(line, sizeof line, file) != nullptr;) {
    char* rest = line;
    strsep(&rest, ":");
    const char* controllers = strsep(&rest, ":");
    char* group = strsep(&rest, "\n");
    if (group == nullptr) continue;
    const bool v2 = controllers[0] == '\0';
    if (!v2 && std::strstr(Text().append(",%s,", controllers).c_str(), ",cpu,") == nullptr)
      continue;
    // Up to the root, which in a container is the container's own group.
    while (true) {
      cpus = std::min(cpus, v2 ? quota_of_v2(root, group) : quota_of_v1(root, group));
      char* slash = std::strrchr(group, '/');
      if (slash == nullptr) break;
      *slash = '\0';
    }
  }
  std::fclose(file);
  return cpus;
}

}  // namespace ingot::runtime
