#include "mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "isobatch/core/error.hpp"

namespace isobatch::storage {
namespace {

[[noreturn]] void fail_with_errno(const std::filesystem::path& path) {
  const std::error_code code(errno, std::generic_category());
  throw std::filesystem::filesystem_error("cannot read", path, code);
}

class Descriptor {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit Descriptor(const std::filesystem::path& path)
      : number_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)) {
    if (number_ >= 0) return;
    if (errno == ENOENT) fail("the file is missing");
    if (errno == ELOOP) fail("it is a link, which could lead out of the table; copy the file here");
    fail_with_errno(path);
  }
  ~Descriptor() { close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

}  // namespace

bool is_plain_name(const std::string& name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789_-.";
  return !name.empty() && name.size() <= 255 && name.front() != '.' &&
         name.find_first_not_of(kAllowed) == std::string::npos;
}

Mapping map_file(const std::filesystem::path& folder, const std::string& name) {
  if (!is_plain_name(name)) fail("it is not a plain file name");
  const std::filesystem::path path = folder / name;
  const Descriptor file(path);
  struct stat status{};
  if (fstat(file.number(), &status) != 0) fail_with_errno(path);
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) fail("the file is empty");
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number(), 0);
  if (data == MAP_FAILED) fail_with_errno(path);
  return {{static_cast<const std::byte*>(data), size},
          Owner(data, [size](void* start) { munmap(start, size); })};
}

}  // namespace isobatch::storage
