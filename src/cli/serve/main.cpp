// The program `ingot-serve`, which `ingot serve` hands over to.
#include "cli/serve/command.h"

int main(int argc, char** argv) { return ingot::cli::serve(argc, argv); }
