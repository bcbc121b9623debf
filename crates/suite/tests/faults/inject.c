/* Preloaded into a test's child process: fails and counts some system calls, moves the wall clock,
 * and makes up the answers to some names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The test reads these through dlsym, to see that the faults really happened. */
long injected_faults, wall_clock_shift;

/* The test sets these, to fail so many accepts on the server's thread with this error. */
long accepts_to_fail, accept_error;

/* What the server's thread has done. A broken splice is one that failed with EPIPE. */
long receives, poller_changes, splices, spliced_bytes, broken_splices;

/* Look-ups of names in "slow.test" wait until the test sets the second. */
long slow_lookups, slow_lookups_may_end;

/* Calls of setsockopt on the server's thread. */
long options_set;

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int on_server_thread(void) {
    char thread[16];
    prctl(PR_GET_NAME, thread);
    return strcmp(thread, "server") == 0;
}

/* Fails every third call on the server's thread, with each of `errors` in turn. */
static int fails(unsigned *calls, const int *errors, unsigned count) {
    if (!getenv("INJECT_ERRORS") || !on_server_thread() || ++*calls % 3 != 0)
        return 0;
    injected_faults++;
    errno = errors[*calls / 3 % count];
    return 1;
}

#define FAULTY(type, name, parameters, arguments, ...)                                     \
    type name parameters {                                                                 \
        static unsigned calls;                                                             \
        static const int errors[] = {__VA_ARGS__};                                         \
        return fails(&calls, errors, sizeof errors / sizeof *errors) ? -1 : REAL(name) arguments; \
    }

FAULTY(ssize_t, send, (int s, const void *b, size_t n, int f), (s, b, n, f), EINTR, ENOBUFS, ENOMEM)
FAULTY(ssize_t, sendmsg, (int s, const struct msghdr *m, int f), (s, m, f), ENOBUFS, EINTR, ENOMEM)
FAULTY(int, epoll_wait, (int e, struct epoll_event *v, int n, int t), (e, v, n, t), EINTR)
FAULTY(int, poll, (struct pollfd *v, nfds_t n, int t), (v, n, t), EINTR, ENOMEM)
FAULTY(int, select, (int n, fd_set *r, fd_set *w, fd_set *x, struct timeval *t), (n, r, w, x, t),
       EINTR, ENOMEM)

ssize_t recv(int s, void *b, size_t n, int f) {
    static unsigned calls;
    static const int errors[] = {EINTR, ENOMEM, EAGAIN};
    if (on_server_thread())
        receives++;
    return fails(&calls, errors, sizeof errors / sizeof *errors) ? -1 : REAL(recv)(s, b, n, f);
}

ssize_t splice(int from, loff_t *in, int to, loff_t *out, size_t n, unsigned f) {
    static unsigned calls;
    static const int errors[] = {EINTR, ENOMEM, EAGAIN};
    if (fails(&calls, errors, sizeof errors / sizeof *errors))
        return -1;
    ssize_t moved = REAL(splice)(from, in, to, out, n, f);
    splices++;
    spliced_bytes += moved > 0 ? moved : 0;
    broken_splices += moved < 0 && errno == EPIPE;
    return moved;
}

int setsockopt(int s, int level, int name, const void *v, socklen_t n) {
    if (on_server_thread())
        options_set++;
    return REAL(setsockopt)(s, level, name, v, n);
}

int epoll_ctl(int e, int operation, int s, struct epoll_event *v) {
    if (on_server_thread())
        poller_changes++;
    return REAL(epoll_ctl)(e, operation, s, v);
}

int accept4(int s, __SOCKADDR_ARG a, socklen_t *n, int f) {
    static unsigned calls;
    static const int errors[] = {ECONNABORTED, EINTR, ENOBUFS, ENOMEM};
    if (accepts_to_fail > 0 && on_server_thread()) {
        accepts_to_fail--;
        errno = accept_error;
        return -1;
    }
    return fails(&calls, errors, sizeof errors / sizeof *errors) ? -1 : REAL(accept4)(s, a, n, f);
}

/* io_uring_enter is interrupted, and takes only half of a batch. INJECT_SUBMIT then fails it. */
long syscall(long number, ...) {
    static unsigned calls, batches;
    static const int interrupted[] = {EINTR};
    long a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);

    int waits = number == SYS_io_uring_enter && (unsigned)a[2] > 0;
    if (waits && getenv("INJECT_SUBMIT") && ++batches == 2) {
        injected_faults++;
        errno = EAGAIN;
        return -1;
    }
    if (waits && fails(&calls, interrupted, 1))
        return -1;
    if (waits)
        a[1] = a[2] = ((unsigned)a[1] + 1) / 2;
    return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (clock == CLOCK_REALTIME)
        time->tv_sec += wall_clock_shift;
    return result;
}

/* "silent.test" never answers, and "three.test" has three addresses, of which 127.0.0.1 is the last. */
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    static const char *const addresses[] = {"127.0.0.3", "127.0.0.2", "127.0.0.1"};
    while (strcmp(name, "silent.test") == 0)
        pause();
    if (strstr(name, "slow.test")) {
        __atomic_add_fetch(&slow_lookups, 1, __ATOMIC_SEQ_CST);
        while (!__atomic_load_n(&slow_lookups_may_end, __ATOMIC_SEQ_CST))
            usleep(1000);
        name = "127.0.0.1";
    }
    if (strcmp(name, "three.test") != 0)
        return REAL(getaddrinfo)(name, port, hints, found);
    for (int i = 0; i < 3; found = &(*found)->ai_next)
        if (REAL(getaddrinfo)(addresses[i++], port, hints, found) != 0)
            abort();
    return 0;
}

/* With INJECT_SELF, the first connect meets itself, as when the kernel picks the target's port. */
int connect(int s, __CONST_SOCKADDR_ARG to, socklen_t n) {
    if (getenv("INJECT_SELF") && injected_faults == 0 && bind(s, to, n) == 0)
        injected_faults++;
    return REAL(connect)(s, to, n);
}
