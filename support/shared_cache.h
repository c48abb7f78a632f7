#pragma once

#include <cstddef>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace kiln {

/// Remembers the values that were used last, up to a total weight. Any thread may use it, and those that ask for one
/// key at once share one making of its value, or its failure. Failures are not remembered.
template <class Value>
class SharedCache {
 public:
  using Pointer = std::shared_ptr<const Value>;
  using Weigh = std::size_t (*)(const Value&);

  explicit SharedCache(
      std::size_t capacity, Weigh weigh = [](const Value&) -> std::size_t { return 1; })
      : capacity_(capacity), weigh_(weigh) {}

  /// `make` gives a `Pointer`. It runs with no lock held.
  template <class Make>
  Pointer get(std::string_view key, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      if (entries_.front().value) return entries_.front().value;
      const std::shared_future<Pointer> pending = entries_.front().pending;
      lock.unlock();
      return pending.get();
    }
    std::promise<Pointer> promise;
    const auto entry = entries_.insert(entries_.begin(), {.key = std::string(key), .pending = promise.get_future()});
    index_.emplace(entry->key, entry);
    lock.unlock();

    Pointer value;
    try {
      value = make();
    } catch (...) {
      promise.set_exception(std::current_exception());
      lock.lock();
      index_.erase(entry->key);
      entries_.erase(entry);
      throw;
    }
    promise.set_value(value);
    lock.lock();
    entry->value = value;
    weight_ += weigh_(*value);
    trim(capacity_, lock);
    return value;
  }

  void clear() {
    std::unique_lock lock(mutex_);
    trim(0, lock);
  }

 private:
  struct Entry {
    std::string key;
    std::shared_future<Pointer> pending;
    Pointer value;  ///< Null while it is being made.
  };

  /// Unlocks before it destroys any value, since that can be slow.
  void trim(std::size_t capacity, std::unique_lock<std::mutex>& lock) {
    std::list<Entry> dropped;
    for (auto next = entries_.end(); weight_ > capacity && next != entries_.begin();) {
      const auto entry = std::prev(next);
      if (!entry->value) {
        next = entry;
        continue;
      }
      weight_ -= weigh_(*entry->value);
      index_.erase(entry->key);
      dropped.splice(dropped.end(), entries_, entry);
    }
    lock.unlock();
  }

  std::size_t capacity_;
  Weigh weigh_;
  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The one used last is first.
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
  std::size_t weight_ = 0;
};

}  // namespace kiln
