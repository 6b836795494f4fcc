// An input is a model's name, a line feed, and a CSV body.
#include "fixture.h"
#include "server/http/sagemaker/csv.h"
#include "server/http/sagemaker/media_types.h"

namespace ingot::server::fuzzing {
namespace {

BuiltRequest read(std::string_view model, std::string_view body) {
  RequestBuilder builder = builder_for(model);
  sagemaker::read_csv(body, builder);
  return std::move(builder).finish();
}

void run(std::string_view body) {
  const std::string_view model = take_until(body, '\n');
  std::vector<ReplyOutput> outputs;
  std::string written;
  try {
    outputs = answer(read(model, body));
    written = sagemaker::write_csv(outputs);
  } catch (const Error&) {
    return;
  } catch (const sagemaker::MediaError&) {
    return;
  }
  require_inputs(read(model, written).request, outputs, written);
}

}  // namespace
}  // namespace ingot::server::fuzzing

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ingot::server::fuzzing::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
