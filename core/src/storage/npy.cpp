#include "npy.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace isobatch::storage {
namespace {

static_assert(std::endian::native == std::endian::little, "tables are mapped, not converted");

constexpr std::string_view kMagic = "\x93NUMPY";
// What every NumPy has padded its headers to, and enough for any dtype.
constexpr std::size_t kAlignment = 16;
constexpr std::size_t kMaxRank = 64;

struct Header {
  std::string_view descr;
  bool fortran_order = false;
  Shape shape;
};

/// Reads the Python literal {'descr': '<i8', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    read_list("}", [&] {
      const std::string_view key = read_string();
      expect(":");
      if (key == "descr") {
        descr = read_string();
      } else if (key == "shape") {
        shape = read_shape();
      } else if (key == "fortran_order") {
        fortran_order = read_bool();
      } else {
        fail_damaged();
      }
    });
    skip_spaces();
    if (!rest_.empty() || !descr || !fortran_order || !shape) fail_damaged();
    return {*descr, *fortran_order, std::move(*shape)};
  }

 private:
  [[noreturn]] static void fail_damaged() { fail("its .npy header is damaged"); }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_damaged();
  }

  template <typename ReadItem>
  void read_list(std::string_view closer, const ReadItem& read_item) {
    while (!accept(closer)) {
      read_item();
      if (accept(closer)) return;
      expect(",");
    }
  }

  std::string_view read_string() {
    expect("'");
    const std::string_view text = rest_.substr(0, rest_.find('\''));
    if (text.size() > 16) fail_damaged();
    rest_.remove_prefix(text.size());
    expect("'");
    return text;
  }

  bool read_bool() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape read_shape() {
    Shape shape;
    expect("(");
    read_list(")", [&] {
      std::int64_t& extent = shape.emplace_back();
      const char* begin = std::to_address(rest_.begin());
      const auto [end, error] = std::from_chars(begin, begin + rest_.size(), extent);
      if (error != std::errc{} || shape.size() > kMaxRank) fail_damaged();
      rest_.remove_prefix(end - begin);
    });
    return shape;
  }

  std::string_view rest_;
};

std::string descr_of(DType dtype) {
  const char kind = dtype == DType::BFloat16 ? 'u' : name_of(dtype).front();
  return message(item_size(dtype) == 1 ? '|' : '<', kind, item_size(dtype));
}

std::string_view header_text(std::string_view file) {
  if (!file.starts_with(kMagic.substr(0, file.size()))) fail("it is not a .npy file");
  const auto byte_at = [&](std::size_t position) -> std::size_t {
    if (position >= file.size()) fail("the file is cut short within its header");
    return static_cast<unsigned char>(file[position]);
  };
  const std::size_t version = byte_at(6);
  if (version < 1 || version > 3 || byte_at(7) != 0) fail("its .npy version is unknown");
  const std::size_t begin = version == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t position = begin; position-- > 8;) length = (length << 8U) | byte_at(position);
  byte_at(begin + length - 1);
  return file.substr(begin, length);
}

}  // namespace

std::span<const std::byte> npy_values(std::span<const std::byte> file, DType dtype,
                                      const Shape& shape) {
  const std::string_view whole(reinterpret_cast<const char*>(file.data()), file.size());
  const std::string_view text = header_text(whole);
  const Header header = HeaderParser(text).parse();
  if (header.descr != descr_of(dtype) || header.shape != shape) {
    fail("it holds '", header.descr, "' ", to_string(header.shape),
         ", but the manifest and the offsets call for '", descr_of(dtype), "' ", to_string(shape));
  }
  if (header.fortran_order) fail("it is in Fortran order, but must be in C order");
  const std::size_t begin = text.end() - whole.begin();
  if (begin % kAlignment != 0) fail("its values do not begin at a multiple of 16 bytes");
  const std::size_t size = begin + (volume(shape) * item_size(dtype));
  if (file.size() != size) {
    fail("the file is ", file.size() < size ? "cut short" : "too long", ": it has ", file.size(),
         " bytes, but its header calls for ", size);
  }
  return file.subspan(begin);
}

}  // namespace isobatch::storage
