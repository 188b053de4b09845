/* Preloaded into a command, to fail it at its Nth write step under FAULT_ROOT, whichever library makes the call.
 * FAULT_MODE is "kill" (mid-write), "term", or "full" (this and every later write find no space).
 * With FAULT_COUNT naming a file, one byte is appended to it for each step. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum verdict { GO, DIE, NO_SPACE };
static long steps;

static enum verdict step_on(const char *path) {
    const char *root = getenv("FAULT_ROOT"), *mode = getenv("FAULT_MODE"), *counter = getenv("FAULT_COUNT");
    if (!root || strncmp(path, root, strlen(root))) return GO;
    if (counter) {
        int file = open(counter, O_WRONLY | O_APPEND | O_CREAT, 0600);
        syscall(SYS_write, file, ".", 1);
        close(file);
        return GO;
    }
    long step = __sync_add_and_fetch(&steps, 1), fault = atol(getenv("FAULT_STEP"));
    if (!strcmp(mode, "full")) return step >= fault ? NO_SPACE : GO;
    if (step != fault) return GO;
    if (!strcmp(mode, "kill")) return DIE;
    kill(getpid(), SIGTERM);
    return GO;
}

static enum verdict step_on_file(int file) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 ? step_on(path) : GO;
}

static int out_of_space(enum verdict verdict) {
    if (verdict == DIE) kill(getpid(), SIGKILL), pause();
    if (verdict == NO_SPACE) errno = ENOSPC;
    return verdict == NO_SPACE;
}

ssize_t write(int file, const void *bytes, size_t size) {
    enum verdict verdict = step_on_file(file);
    if (verdict == DIE) REAL(write)(file, bytes, size / 2);
    return out_of_space(verdict) ? -1 : REAL(write)(file, bytes, size);
}

ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t at) {
    enum verdict verdict = step_on_file(file);
    /* The kernel finishes a single page before it lets a process die. */
    if (verdict == DIE) REAL(pwrite64)(file, bytes, size / 8192 * 4096, at);
    return out_of_space(verdict) ? -1 : REAL(pwrite64)(file, bytes, size, at);
}

ssize_t pwrite(int file, const void *bytes, size_t size, off_t at) { return pwrite64(file, bytes, size, at); }
int fsync(int file) { return out_of_space(step_on_file(file)) ? -1 : REAL(fsync)(file); }
int fdatasync(int file) { return out_of_space(step_on_file(file)) ? -1 : REAL(fdatasync)(file); }
int rename(const char *from, const char *to) { return out_of_space(step_on(to)) ? -1 : REAL(rename)(from, to); }

/* These need no space. */
int unlink(const char *path) { return out_of_space(step_on(path)), REAL(unlink)(path); }
int remove(const char *path) { return out_of_space(step_on(path)), REAL(remove)(path); }
int ftruncate64(int file, off64_t size) { return out_of_space(step_on_file(file)), REAL(ftruncate64)(file, size); }
int ftruncate(int file, off_t size) { return ftruncate64(file, size); }
