// What CPython expects of the newer C library that it was built with, and ours lacks.
//
// Nearly all of it is for sockets, which a sandbox does not have. The parameters' types are left
// vague, since only their sizes have to match.

#include <errno.h>

typedef void *Word;

int h_errno;

#define REFUSED(name, ...)                                                                         \
    int name(__VA_ARGS__) {                                                                        \
        errno = ENOTSUP;                                                                           \
        return -1;                                                                                 \
    }
#define NOT_FOUND(name, ...)                                                                       \
    void *name(__VA_ARGS__) { return 0; }

REFUSED(__wrap_accept, Word, Word, Word)
REFUSED(__wrap_accept4, Word, Word, Word, Word)
REFUSED(__wrap_recv, Word, Word, Word, Word)
REFUSED(__wrap_send, Word, Word, Word, Word)
REFUSED(__wrap_shutdown, Word, Word)
REFUSED(bind, Word, Word, Word)
REFUSED(connect, Word, Word, Word)
REFUSED(getaddrinfo, Word, Word, Word, Word)
REFUSED(getnameinfo, Word, Word, Word, Word, Word, Word, Word)
REFUSED(getpeername, Word, Word, Word)
REFUSED(getsockname, Word, Word, Word)
REFUSED(listen, Word, Word)
REFUSED(recvfrom, Word, Word, Word, Word, Word, Word)
REFUSED(sendto, Word, Word, Word, Word, Word, Word)
REFUSED(setsockopt, Word, Word, Word, Word, Word)
REFUSED(socket, Word, Word, Word)
NOT_FOUND(gethostbyaddr, Word, Word, Word)
NOT_FOUND(gethostbyname, Word)
NOT_FOUND(getprotobyname, Word)
NOT_FOUND(getservbyname, Word, Word)
NOT_FOUND(getservbyport, Word, Word)

void freeaddrinfo(Word) {}

const char *gai_strerror(int) { return "the WASI sandbox has no network"; }

const char *hstrerror(int error) { return gai_strerror(error); }

int gethostname(char *name, unsigned long size) {
    __builtin_strncpy(name, "sandbox", size);
    return 0;
}

const char *inet_ntop(int family, const void *address, char *text, unsigned size);

const char *inet_ntoa(unsigned address) {
    enum { AF_INET = 1 };
    static char text[sizeof "255.255.255.255"];
    return inet_ntop(AF_INET, &address, text, sizeof text);
}

// There is only one thread, and `main.c` tells CPython where its stack ends.
void __wasi_init_tp(void) {}

int pthread_getattr_np(Word, Word) { return ENOTSUP; }

// The only thread never forks or ends, so what scipy asks to have called then is not kept.
int pthread_atfork(Word, Word, Word) { return 0; }

int __cxa_thread_atexit(Word, Word, Word) { return 0; }
