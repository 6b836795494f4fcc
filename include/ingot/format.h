/* The layout of an .ingot file: sections, a table of them, and a footer. All is little-endian.
 *
 * Users' exported files depend on this. A new need gets a new kind of section, which older
 * runtimes skip; INGOT_FORMAT_VERSION rises only when they must not.
 */
#ifndef INGOT_FORMAT_H_
#define INGOT_FORMAT_H_

#include <stdint.h>

#define INGOT_FORMAT_VERSION 1

/* The footer's first 8 bytes, with the terminating NUL. */
#define INGOT_FOOTER_MAGIC "INGOTEX"
/* The file begins with an ELF image whose e_ident padding holds these 5 bytes, so that a file
 * that has lost its footer is still recognised. */
#define INGOT_HEAD_MAGIC "INGOT"
#define INGOT_HEAD_MAGIC_OFFSET 9

/* Code and weights start at a multiple of this, the largest page size of any target. Other
 * sections and the table start at a multiple of 8. */
#define INGOT_PAGE_SIZE 65536

/* A checksum is the sum, modulo 2^64, of XXH3_64bits_withSeed(chunk, i) over the chunks
 * i = 0, 1, ... of this size (the last may be shorter), so that threads can share the work. */
#define INGOT_CHECKSUM_CHUNK (1 << 20)

/* The last bytes of the file, in every format version. The table lies just before it. */
typedef struct ingot_file_footer {
  char magic[8];
  uint32_t format_version;
  uint32_t section_count;
  uint64_t table_offset;
  uint64_t checksum; /* of the table and of the footer up to this field */
} ingot_file_footer;

typedef enum ingot_section_kind {
  /* Of one variant: */
  INGOT_SECTION_CODE = 1,    /* an ELF image that runs as mapped: no imports, no relocations */
  INGOT_SECTION_WEIGHTS = 2, /* may be empty */
  /* Of the whole file, one of each: */
  INGOT_SECTION_STRINGS = 3,  /* NUL-terminated UTF-8; a `string` below is an offset into it */
  INGOT_SECTION_MODEL = 4,    /* one ingot_file_model */
  INGOT_SECTION_VARIANTS = 5, /* ingot_file_variant[], best first */
  INGOT_SECTION_PROGRAMS = 6, /* ingot_file_program[] */
  INGOT_SECTION_TENSORS = 7,  /* ingot_file_tensor[] */
  INGOT_SECTION_DIMS = 8,     /* ingot_file_dim[] */
  INGOT_SECTION_REPORT = 9,   /* JSON, which the runtime never parses */
  /* Only in a file that a session compiled: what it was made for, as pairs of NUL-terminated
   * strings, a key and then its value. The runtime never reads it. */
  INGOT_SECTION_SESSION = 10,
  /* Only in a file that has an output with labels, which then has both: */
  INGOT_SECTION_LABEL_LISTS = 11, /* ingot_file_label_list[] */
  INGOT_SECTION_LABELS = 12       /* int64_t[]: each an integer label, or a string */
} ingot_section_kind;

/* The table is in file order, and its first section is at offset 0. */
typedef struct ingot_file_section {
  uint32_t kind;
  uint32_t variant; /* 0 for a section of the whole file */
  uint64_t offset;
  uint64_t size;
  uint64_t checksum; /* from `offset` to the next section or the table: padding is covered too */
} ingot_file_section;

typedef struct ingot_file_model {
  uint32_t source_digest;    /* string: of the ONNX file and its external data */
  uint32_t compiler_version; /* string */
} ingot_file_model;

typedef struct ingot_file_variant {
  uint32_t target;       /* string, such as "x86-64-v3" */
  uint32_t architecture; /* string: "x86-64", "arm64" or "armv7" */
  /* String: what the code needs beyond the architecture's baseline, as LLVM names it, with commas
   * between. A runtime that does not know a name cannot run the variant. */
  uint32_t features;
  uint32_t reserved;
} ingot_file_variant;

/* Rows of the leading axis are independent, so calls may be joined and split along it. */
#define INGOT_PROGRAM_ROWS_INDEPENDENT 1U
/* It draws random numbers without a seed, so equal inputs may give other outputs. */
#define INGOT_PROGRAM_NOT_DETERMINISTIC 2U

typedef struct ingot_file_program {
  uint32_t name; /* string; every variant has "main" */
  uint32_t variant;
  uint64_t entry;        /* offset of an ingot_abi_program in the variant's code */
  uint32_t first_tensor; /* its inputs, then its outputs */
  uint32_t input_count;
  uint32_t output_count;
  uint32_t flags;
  uint32_t batching_obstacle; /* string: why rows are not known to be independent, or "" */
  uint32_t reserved;
} ingot_file_program;

typedef struct ingot_file_tensor {
  uint32_t name;  /* string */
  uint32_t dtype; /* ingot_dtype */
  uint32_t rank;
  uint32_t first_dim;
} ingot_file_tensor;

typedef struct ingot_file_dim {
  int64_t size;  /* -1 when free */
  uint32_t name; /* string; "" when fixed or unnamed */
  uint32_t reserved;
} ingot_file_dim;

typedef enum ingot_label_kind {
  /* They name the positions along the tensor's last axis: */
  INGOT_LABELS_AXIS_INTEGERS = 1,
  INGOT_LABELS_AXIS_STRINGS = 2,
  /* The tensor is int64, and each element stands for the string at that position in the list. */
  INGOT_LABELS_ELEMENT_STRINGS = 3
} ingot_label_kind;

/* The labels of one output. */
typedef struct ingot_file_label_list {
  uint32_t tensor;
  uint32_t kind; /* ingot_label_kind */
  uint32_t first_label;
  uint32_t label_count;
} ingot_file_label_list;

#endif /* INGOT_FORMAT_H_ */
