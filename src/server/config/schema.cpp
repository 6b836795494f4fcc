#include "server/config/schema.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>

#include "core/fail.h"

namespace ingot::server {
namespace {

namespace pb = google::protobuf;

constexpr unsigned char kDescriptors[] = {
#include "model_config.descriptors.inc"
};

struct Schema {
  Schema() {
    pb::FileDescriptorSet files;
    if (!files.ParseFromArray(kDescriptors, sizeof kDescriptors) ||
        pool.BuildFile(files.file(0)) == nullptr) {
      fail(Code::kInternal, "the built-in schema of config.pbtxt is damaged");
    }
    config = factory.GetPrototype(pool.FindMessageTypeByName("inference.ModelConfig"));
  }

  pb::DescriptorPool pool;
  pb::DynamicMessageFactory factory;
  const pb::Message* config;
};

}  // namespace

std::unique_ptr<pb::Message> new_reflective_config() {
  static const Schema schema;
  return std::unique_ptr<pb::Message>(schema.config->New());
}

}  // namespace ingot::server
