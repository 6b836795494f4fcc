// ingot-compile: the engine's child process. See core/compile_protocol.h.
#include <sys/prctl.h>

#include <csignal>
#include <iostream>
#include <iterator>

#include "compiler/driver.h"
#include "compiler/operator_list.h"

namespace {

void send(const ingot::CompileEvent& event) { std::cout << encode(event) << '\n' << std::flush; }

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--operators") {
    std::cout << ingot::compiler::list_operators();
    return 0;
  }
  using ingot::Code;
  using ingot::Error;
  // The engine's thread waits for this process, so its end means that nobody wants the result.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    const std::string request(std::istreambuf_iterator<char>(std::cin), {});
    ingot::compiler::compile(ingot::decode_request(request), send);
    return 0;
  } catch (const Error& error) {
    send(error);
  } catch (const std::bad_alloc&) {
    send(Error(Code::kUnavailable, "the compiler ran out of memory"));
  } catch (const std::exception& error) {
    send(Error(Code::kInternal, std::string("the compiler failed: ") + error.what()));
  }
  return 1;
}
