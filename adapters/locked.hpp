#pragma once

#include <pthread.h>

namespace memfeed {

// Holds a mutex for a scope. std::mutex would make the adapters need libstdc++.
class Locked {
 public:
  explicit Locked(pthread_mutex_t& mutex) : mutex_{mutex} { pthread_mutex_lock(&mutex_); }
  ~Locked() { pthread_mutex_unlock(&mutex_); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  pthread_mutex_t& mutex_;
};

}  // namespace memfeed
