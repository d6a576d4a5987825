/* Runs a command as the leader of a terminal's session, as `ssh -t` does, and closes that terminal
   once the command has written to it. */
#include <pty.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    int terminal;
    char first;
    signal(SIGHUP, SIG_DFL);
    pid_t leader = count > 1 ? forkpty(&terminal, NULL, NULL, NULL) : -1;
    if (leader < 0) return 1;
    if (leader == 0) {
        execv(words[1], words + 1);
        return 1;
    }
    if (read(terminal, &first, 1) != 1) return 1;
    if (close(terminal) != 0) return 1;
    return wait(NULL) != leader;
}
