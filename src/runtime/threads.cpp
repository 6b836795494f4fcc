#include "runtime/threads.h"

#include <unistd.h>

#include <csignal>
#include <ctime>
#include <initializer_list>

namespace ingot::runtime {

int start_thread(pthread_t& thread, void* (*body)(void*), void* argument) {
  // Signals are the application's business. A fault still reaches its handlers.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  const int error = pthread_create(&thread, nullptr, body, argument);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return error;
}

void settle_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  // The caller that happened to start this thread may be pinned to one processor.
  if (cpu_set_t mask; sched_getaffinity(getpid(), sizeof mask, &mask) == 0) {
    sched_setaffinity(0, sizeof mask, &mask);
  }
}

std::int64_t nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * std::int64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace ingot::runtime
