#include "isobatch/loaders/plan.hpp"

#include <algorithm>

#include "isobatch/core/error.hpp"

namespace isobatch {

Plan Plan::chunks(std::span<const std::int64_t> order, std::int64_t batch_size) {
  if (batch_size < 1) fail("a batch needs room for at least 1 graph, not ", batch_size);
  Plan plan{.graphs = {order.begin(), order.end()}};
  while (plan.starts.back() < std::ssize(order)) {
    const std::int64_t begin = plan.starts.back();
    plan.starts.push_back(begin + std::min(batch_size, std::ssize(order) - begin));
  }
  return plan;
}

std::int64_t Plan::num_steps(std::int64_t joined) const {
  if (joined < 1) fail("a step needs at least 1 batch, not ", joined);
  return num_batches() == 0 ? 0 : ((num_batches() - 1) / joined) + 1;
}

std::span<const std::int64_t> Plan::batch(std::int64_t index) const {
  if (index < 0 || index >= num_batches()) {
    fail<std::out_of_range>("batch ", index, " is out of range for a plan of ", num_batches());
  }
  const std::int64_t begin = starts[index];
  const std::int64_t end = starts[index + 1];
  if (begin < 0 || end < begin || end > std::ssize(graphs)) {
    fail("batch ", index, " spans entries ", begin, " to ", end, " of ", graphs.size());
  }
  return std::span(graphs).subspan(begin, end - begin);
}

void Plan::close_batch() {
  if (std::ssize(graphs) > starts.back()) starts.push_back(std::ssize(graphs));
}

void Plan::resize(std::int64_t count) {
  if (count < 0) fail("a plan cannot have ", count, " batches");
  starts.resize(count + 1, std::ssize(graphs));
  graphs.resize(starts.back());
}

}  // namespace isobatch
