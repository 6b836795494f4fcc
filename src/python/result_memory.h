// malloc and free, for results. The C library hands large blocks back to the system, and each call
// would fault their pages in again, so some are kept. Any thread may call these, without the GIL.
#pragma once

#include <cstddef>

namespace ingot::python {

/// Null when memory runs out.
void* allocate_block(std::size_t bytes);
void free_block(void* block);

}  // namespace ingot::python
