#pragma once

#include "graph/kernel.h"

namespace ingot::compiler {

/// The bytes of its inputs that a kernel touches, each counted once however often it is read. Where
/// indices come from data, they are taken to be distinct, as far as the source allows.
graph::Dim bytes_read(const graph::Kernel& kernel);

}  // namespace ingot::compiler
