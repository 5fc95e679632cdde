#include "shardplan/kernels/npy.h"

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

std::string file(const std::string& header, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + data;
}

std::string header(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
  return "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
}

std::string saved(const Array& array) {
  return npy_header(array).append(array.data<char>(), array.byte_size());
}

TEST(Npy, WritesTheHeaderThatNumPyDoes) {
  EXPECT_EQ(
      npy_header(Array(kBFloat16, {3})),
      file("{'descr': '<V2', 'fortran_order': False, 'shape': (3,), }" + std::string(60, ' ') + '\n', ""));
}

TEST(Npy, RoundTrips) {
  // The last shape is too long for a version 1 header.
  for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 0}, Shape{2, 3, 4}, Shape(22000, 1)}) {
    for (const DType dtype : kAllDTypes) {
      const Array array = random_bits(dtype, shape);
      const Array parsed = parse_npy(saved(array));
      EXPECT_EQ(npy_header(array).size() % 64, 0);
      EXPECT_EQ(parsed.dtype(), dtype);
      EXPECT_EQ(parsed.shape(), shape);
      EXPECT_EQ(bits_of(parsed), bits_of(array));
    }
  }
}

TEST(Npy, ReadsEveryVariant) {
  for (const char version : {1, 2, 3}) {
    const Array array =
        parse_npy(file(header("'>i2'", "(2, 3)", "True"), "\0\1\0\4\0\2\0\5\0\3\1\0"s, version));
    EXPECT_THAT(array.shape(), ElementsAre(2, 3));
    EXPECT_THAT(array.to_integers(), ElementsAre(1, 2, 3, 4, 5, 256));
  }
  EXPECT_THAT(bits_of(parse_npy(file(header("'|b1'", "(3L,)"), "\0\1\xff"s))), ElementsAre(0, 1, 1));
  EXPECT_THAT(parse_npy(file(R"({"shape":(),"fortran_order":False,"descr":"|V2"})", "\xc0\x3f")).to_doubles(),
              ElementsAre(1.5));
}

TEST(Npy, NamesWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"PK\3\4", "not a .npy file"},
      {file(header("'<f4'", "()"), "1234", 4), "version 4.0 is not supported"},
      {file(header("'<f4'", "(1000000000000,)"), "1234"), "truncated: float32[1000000000000] takes"},
      {file(header("'<f4'", "()"), "12345"), "too long: float32[] takes 4 bytes, but 5 follow"},
      {file(header("'<f4'", "(4294967296, 4294967296)"), ""), "overflows 64 bits"},
      {file(header("'<f4'", "(99999999999999999999,)"), ""), "expected a 64-bit size"},
      {file(header("'<f4'", "(-1,)"), ""), "negative size"},
      {file(header("'<c8'", "()"), ""), "dtype '<c8' is not supported"},
      {file(header("[('a', '<f4')]", "()"), ""), "structured"},
      {file(header("'<f4'", "()", "1"), ""), "expected True or False"},
      {file("{'descr': '<f4', 'shape': ()}", ""), "lacks 'fortran_order'"},
      {file("{'shape': (), 'shape': ()}", ""), "repeated key 'shape'"},
      {file("{'descr", ""), "expected a string"},
  };
  for (const auto& bad : cases) EXPECT_THAT(error_of([&] { parse_npy(bad.first); }), HasSubstr(bad.second));

  const std::string whole = saved(random_bits(kInt16, {2, 3}));
  for (size_t size = 6; size < whole.size(); ++size) {
    EXPECT_THAT(error_of([&] { parse_npy(whole.substr(0, size)); }), HasSubstr("truncated"));
  }
}

}  // namespace
}  // namespace shardplan::kernels
