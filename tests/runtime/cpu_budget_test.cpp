#include "runtime/cpu_budget.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <fstream>

namespace ingot::runtime {
namespace {

namespace fs = std::filesystem;

class CgroupQuota : public testing::Test {
 protected:
  ~CgroupQuota() override { fs::remove_all(root_); }

  void write(const fs::path& name, const char* text) {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  int quota() { return cpus_in_cgroup_quota((root_ / "membership").c_str(), root_.c_str()); }

 private:
  fs::path root_ = fs::path(testing::TempDir()) / ("ingot-cgroup-" + std::to_string(getpid()));
};

TEST_F(CgroupQuota, IsTheTightestAncestorsRoundedUp) {
  write("membership", "0::/a/b\n");
  write("a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(quota(), INT_MAX);
  write("cpu.max", "800000 100000\n");
  EXPECT_EQ(quota(), 8);
  write("a/cpu.max", "250000 100000\n");
  EXPECT_EQ(quota(), 3);
}

TEST_F(CgroupQuota, ReadsVersionOneInsideAContainer) {
  write("membership", "3:cpuset:/\n2:cpu,cpuacct:/docker/unseen\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(quota(), INT_MAX);
  write("cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(quota(), 1);
}

}  // namespace
}  // namespace ingot::runtime
