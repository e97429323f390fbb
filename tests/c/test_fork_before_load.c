/* A child that loads the library only after the fork, where none of its fork handlers has run, must
 * not wait for the parent's OpenMP threads either. The argument is the library's path. */
#include <dlfcn.h>
#include <lanewise.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 1 << 18, TIMEOUT_SECONDS = 60 };

static float values[COUNT];

static bool run_threaded_softmax(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    __typeof__(lw_softmax) *softmax = library ? dlsym(library, "lw_softmax") : NULL;
    lw_context context = LW_CONTEXT_INIT;
    context.threads = 3;
    const lw_tensor x = {values, LW_F32, 2, .shape = (const int64_t[]){COUNT / 64, 64}};
    return softmax && softmax(&context, &x, LW_AXIS(-1), NULL, &x) == LW_OK && values[0] < 0.02F &&
           values[COUNT - 1] == values[0];
}

int main(int count, char **arguments) {
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < COUNT; i++)
        values[i] = 1;
    const pid_t child = fork();
    if (child == 0) {
        alarm(TIMEOUT_SECONDS);
        _exit(count != 2 || !run_threaded_softmax(arguments[1]));
    }
    int status = -1;
    return child < 0 || waitpid(child, &status, 0) != child || status != 0;
}
