// The internal configuration of libjpeg-turbo, which its CMake build would otherwise generate.
#define BUILD "wasi"
#define PACKAGE_NAME "libjpeg-turbo"
#define VERSION "2.1.5"
#define INLINE inline __attribute__((always_inline))
#define FALLTHROUGH __attribute__((fallthrough));
#define THREAD_LOCAL
#define SIZEOF_SIZE_T 4
#define HAVE_BUILTIN_CTZL
