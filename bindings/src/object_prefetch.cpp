#include "object_prefetch.hpp"

#include <cstdint>
#include <cstring>

namespace isobatch::python {
namespace {

// Both pointers are among the first members of objects that are larger than this.
constexpr std::size_t kWordsSearched = 4;

const void* word_of(const void* object, std::size_t index) {
  const void* word = nullptr;
  std::memcpy(static_cast<void*>(&word), static_cast<const char*>(object) + (index * sizeof word),
              sizeof word);
  return word;
}

std::optional<std::size_t> find_word(const void* object, const py::object& holder) {
  const py::object address = py::getattr(holder, "_cdata", py::none());
  if (!py::isinstance<py::int_>(address)) return std::nullopt;
  for (std::size_t index = 0; index < kWordsSearched; ++index) {
    if (reinterpret_cast<std::uintptr_t>(word_of(object, index)) == address.cast<std::uintptr_t>())
      return index;
  }
  return std::nullopt;
}

}  // namespace

TensorPrefetcher::TensorPrefetcher(const py::object& sample)
    : type_(Py_TYPE(sample.ptr())), implementation_word_(find_word(sample.ptr(), sample)) {
  if (const void* found = implementation(sample.ptr())) {
    storage_word_ = find_word(found, sample.attr("untyped_storage")());
  }
}

const void* TensorPrefetcher::implementation(PyObject* object) const {
  if (object == nullptr || Py_TYPE(object) != type_ || !implementation_word_) return nullptr;
  return word_of(object, *implementation_word_);
}

void TensorPrefetcher::ahead_of(const py::list& tensors, Py_ssize_t index) const {
  prefetch_object(item_or_null(tensors, index + kLead));
  if (const void* later = implementation(item_or_null(tensors, index + (2 * kLead / 3)))) {
    prefetch_lines(later, 4);
  }
  const void* sooner = implementation(item_or_null(tensors, index + (kLead / 3)));
  if (sooner != nullptr && storage_word_) prefetch_lines(word_of(sooner, *storage_word_), 2);
}

}  // namespace isobatch::python
