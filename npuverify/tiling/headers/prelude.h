// Stands in for the standard headers and for CANN's, as far as a tiling struct needs them.
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
typedef unsigned long size_t;
typedef long ssize_t;
typedef __fp16 half;
namespace std {
using ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t, ::size_t;
template <class Element, size_t count> struct array { Element elements[count]; };
}
#define __aicore__
#define __gm__

// These blocks align each field to its own size, whatever the packing. Nested structs and the whole are aligned to 8.
#define BEGIN_TILING_DATA_DEF(name) _Pragma("pack(push, 8)") struct alignas(8) name {
#define TILING_DATA_FIELD_DEF(type, name) type name;
#define TILING_DATA_FIELD_DEF_ARR(type, count, name) type name[count];
#define TILING_DATA_FIELD_DEF_STRUCT(type, name) alignas(8) type name;
#define END_TILING_DATA_DEF }; _Pragma("pack(pop)")
#define REGISTER_TILING_DATA_CLASS(...)
