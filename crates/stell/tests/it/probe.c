// Makes raw system calls for the tests. Words are read left to right:
//
//   call NR ARG... ,     make a call and print its errno (0 for success); an ARG is a number or a string
//   session              start afresh as a login would, with standard input as the terminal if it is one
//   userns               enter new user and mount namespaces as their root, if that is allowed
//   nouserns             after userns: allow no further user namespace
//   fail NR ERRNO        make a call fail from here on, in this process and its children
//   tcp PORT | udp PORT | unix PATH | dgram PATH | abstract NAME     send a byte there
//   listener             install a filter with a notify listener, as another sandbox would
//   i386                 call getpid through the 32-bit entry
//   map PATH             map a file for writing, and close it
//   poke TEXT            after map: write over the start of the file through the mapping
//   acl access|default PATH BITS     set an ACL that gives the caller's group BITS (0 to 7) by number
//   -- CMD...            execute a command
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

static void put(const char *path, const char *format, int id) {
    int fd = open(path, O_WRONLY);
    dprintf(fd, format, id);
    close(fd);
}

static void send_byte(const char *kind, const char *where) {
    struct sockaddr_in in = {AF_INET, htons(atoi(where)), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_un un = {AF_UNIX, {0}};
    int abstract = !strcmp(kind, "abstract"), pair[2] = {-1, -1};
    strncpy(un.sun_path + abstract, where, sizeof un.sun_path - 2);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + abstract + strlen(where);
    if (!strcmp(kind, "dgram")) {
        socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
        sendto(pair[0], "x", 1, 0, (void *)&un, length);
        return;
    }
    int udp = !strcmp(kind, "udp"), inet = udp || !strcmp(kind, "tcp");
    int fd = socket(inet ? AF_INET : AF_UNIX, udp ? SOCK_DGRAM : SOCK_STREAM, 0);
    if (!connect(fd, inet ? (void *)&in : (void *)&un, inet ? sizeof in : length)) send(fd, "x", 1, 0);
}

// Returns NULL if that cannot be done, as for an empty file.
static char *map(const char *path, size_t *size) {
    struct stat found;
    int fd = open(path, O_RDWR);
    if (fd < 0 || fstat(fd, &found)) return NULL;
    *size = found.st_size;
    char *mapping = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return mapping == MAP_FAILED ? NULL : mapping;
}

// In the kernel's own form, so that the tests need no `setfacl`.
static void set_acl(const char *kind, const char *path, int bits) {
    enum { OWNER = 1, OWNING_GROUP = 4, NAMED_GROUP = 8, MASK = 16, OTHERS = 32 };
    struct {
        uint32_t version;
        struct { uint16_t tag, bits; uint32_t id; } entries[5];
    } acl = {2, {{OWNER, 7, -1}, {OWNING_GROUP, 0, -1}, {NAMED_GROUP, bits, getegid()}, {MASK, 7, -1}, {OTHERS, 0, -1}}};
    char name[64];
    snprintf(name, sizeof name, "system.posix_acl_%s", kind);
    setxattr(path, name, &acl, sizeof acl, 0);
}

int main(int count, char **words) {
    char *mapping = NULL;
    size_t mapped = 0;
    setbuf(stdout, NULL);
    for (int at = 1; at < count;) {
        const char *word = words[at++];
        if (!strcmp(word, "--")) {
            execvp(words[at], words + at);
            return 127;
        } else if (!strcmp(word, "call")) {
            long args[7] = {0};
            for (int n = 0; at < count && strcmp(words[at++], ","); n++) {
                char *end;
                long number = strtoull(words[at - 1], &end, 0);
                args[n] = *end || !*words[at - 1] ? (long)words[at - 1] : number;
            }
            pid_t caller = getpid();
            long result = syscall(args[0], args[1], args[2], args[3], args[4], args[5], args[6]);
            if (getpid() != caller) _exit(0);
            printf("%d\n", result < 0 ? errno : 0);
        } else if (!strcmp(word, "session")) {
            umask(022);
            for (int number = 1; number < 32; number++) signal(number, SIG_DFL);
            if (setsid() < 0 || (isatty(0) && ioctl(0, TIOCSCTTY, 0))) return 99;
        } else if (!strcmp(word, "userns")) {
            int uid = geteuid(), gid = getegid();
            if (unshare(CLONE_NEWUSER | CLONE_NEWNS)) continue;
            put("/proc/self/setgroups", "deny", 0);
            put("/proc/self/uid_map", "0 %d 1", uid);
            put("/proc/self/gid_map", "0 %d 1", gid);
        } else if (!strcmp(word, "fail")) {
            struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(words[at]), 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | atoi(words[at + 1])),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
            };
            struct sock_fprog program = {4, filter};
            at += 2;
            if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &program)) return 99;
        } else if (!strcmp(word, "listener")) {
            struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
            struct sock_fprog program = {1, &allow};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            int fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
            int status;
            if (fd < 0) return 99;
            if (fork()) return wait(&status), WEXITSTATUS(status);
        } else if (!strcmp(word, "map")) {
            mapping = map(words[at++], &mapped);
        } else if (!strcmp(word, "poke")) {
            const char *text = words[at++];
            if (mapping) memcpy(mapping, text, strnlen(text, mapped));
        } else if (!strcmp(word, "acl")) {
            set_acl(words[at], words[at + 1], atoi(words[at + 2]));
            at += 3;
        } else if (!strcmp(word, "nouserns")) {
            put("/proc/sys/user/max_user_namespaces", "0", 0);
#ifdef __x86_64__
        } else if (!strcmp(word, "i386")) {
            long result = 20;
            __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11");
            puts("survived");
#endif
        } else {
            send_byte(word, words[at++]);
        }
    }
    return 0;
}
