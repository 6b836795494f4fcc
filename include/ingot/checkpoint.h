/* The layout of a trainer's checkpoint. All is little-endian, and the same on every processor:
 *
 *   ingot_checkpoint_header
 *   ingot_checkpoint_tensor[tensor_count]
 *   `strings_size` bytes of NUL-terminated UTF-8; a `string` below is an offset into them
 *   each tensor's elements, row-major, in the order of the records and with no padding
 *
 * Users' files depend on this. A change raises the version, and every later release reads the
 * earlier ones. Checksums are computed as <ingot/format.h> says.
 */
#ifndef INGOT_CHECKPOINT_H_
#define INGOT_CHECKPOINT_H_

#include <stdint.h>

#define INGOT_CHECKPOINT_VERSION 1
/* The first 8 bytes, with the terminating NUL. */
#define INGOT_CHECKPOINT_MAGIC "INGOTCK"

typedef struct ingot_checkpoint_header {
  /* These two come first in every version. */
  char magic[8];
  uint32_t format_version;

  uint32_t tensor_count;
  uint32_t strings_size;
  uint32_t identity; /* string: that of the executable's ingot_file_training */
  int64_t steps;     /* updates so far */
  double learning_rate;
  uint64_t seed;
  uint64_t micro_batches; /* so far; with the seed, the random state */
  uint64_t checksum;      /* of everything before the elements, with this field as zero */
} ingot_checkpoint_header;

/* Tensors are matched by name and kind, so their order means nothing. */
typedef struct ingot_checkpoint_tensor {
  uint32_t name;  /* string */
  uint32_t kind;  /* ingot_state_kind */
  uint32_t dtype; /* ingot_dtype */
  uint32_t rank;
  int64_t dims[16];  /* zeros after the last axis */
  uint64_t checksum; /* of its elements */
} ingot_checkpoint_tensor;

#endif /* INGOT_CHECKPOINT_H_ */
