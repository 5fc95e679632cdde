// Files as people save them give the clean result, or a message that names the cause.
#include "cli/fixture.h"

namespace shardplan {
namespace {

class SavedFiles : public Cli {
 protected:
  // Each kind of JSON file that we define, and the command that reads it from f.json.
  const std::vector<std::pair<std::string, std::string>> files = {
      {"plan f.json --mesh x=2",
       R"({"inputs": {"größe": {"shape": [8]}}, "nodes": [], "outputs": ["größe"], "layouts": {"größe": "[x]"}})"},
      {"plan kmeans.json --cluster f.json", R"({"name": "größe", "matrix_tile": 8})"},
      {"redistribute --problems f.json",
       R"({"shape": [8], "src": {"mesh": [["ä", 2]], "dims": [["ä"]]}, "dst": {"mesh": [["ä", 2]], "dims": [[]]}})"},
      {"reshard w.safetensors out --to f.json",
       R"({"mesh": "x=2", "layouts": {"w": {"layout": "[x]", "shape": [8]}}})"}};

  void SetUp() override {
    Cli::SetUp();
    const std::string header = R"({"w":{"dtype":"U8","shape":[8],"data_offsets":[0,8]}})";
    write("w.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header + "abcdefgh");
  }

  int run_on(const std::string& command, const std::string& text) {
    fs::remove_all(folder / "out");
    write("f.json", text);
    return run(command + " --json");
  }

  // Without the time that the command itself took.
  Json result_of(const std::string& command, const std::string& text) {
    EXPECT_EQ(run_on(command, text), 0) << text << err;
    Json result = Json::parse(out);
    for (const char* key : {"seconds", "plan_us"}) result.erase(key);
    return result;
  }
};

std::string with_replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST_F(SavedFiles, MarksLineEndsCommentsAndSpellingsOfNumbersChangeNothing) {
  for (const auto& [command, clean] : files) {
    const Json expected = result_of(command, clean);
    for (const std::string& saved : {"\xEF\xBB\xBF" + clean + " // ours\r\n\r\n", "/* ours */\t" + clean,
                                     with_replaced(clean, "8", "8.0"), with_replaced(clean, "8", "0.8e1")})
      EXPECT_EQ(result_of(command, saved), expected) << saved;
  }
}

TEST_F(SavedFiles, FaultsAreNamed) {
  for (const auto& [command, clean] : files) {
    std::string wide = "\xFF\xFE";
    for (const char c : clean) wide += {c, '\0'};
    const std::string key = clean.substr(1, clean.find(':') - 1);
    for (const auto& [saved, cause] : std::vector<std::pair<std::string, std::string>>{
             {wide, "as in UTF-16"},
             {clean + '\0' + "more", "is zero"},
             {with_replaced(clean, "{", "{\"gr\xF6\xDF\": 1, "), "ill-formed UTF-8"},
             {with_replaced(clean, "{", "{" + key + ": 1, "), key + " appears twice"},
             {with_replaced(clean, "{", R"({"colour": 1, )"), "unknown key 'colour'"},
             {with_replaced(clean, "8", "8.5"), "not 8.5"}}) {
      EXPECT_EQ(run_on(command, saved), 2) << command;
      EXPECT_THAT(err, AllOf(HasSubstr("f.json"), HasSubstr(cause)));
    }
  }
}

TEST_F(SavedFiles, AClusterFileTakesTheUnitsOfTheMemoryFlag) {
  for (const auto& [size, bytes] : std::map<std::string, int64_t>{{"80GB", 80e9}, {"80 GiB", 0x1p30 * 80}}) {
    write("c.json", R"({"cache_bytes": "50 MB", "memory_bytes": ")" + size + "\"}");
    EXPECT_EQ(json("plan kmeans.json --cluster c.json")["memory_limit"], bytes);
  }
}

TEST_F(SavedFiles, LayoutsMayHaveSpacesAndMindSporesFormIsJsonLikeAnyOther) {
  const Json clean = json("layout --shape 8,8 --mesh x=2,y=4 '[x,y]'");
  EXPECT_EQ(json("layout --shape '[8, 8]' --mesh ' x = 2, y = 4 ' ' [ x , y ] '"), clean);
  const std::string command = "layout --shape 8,8 --mesh x=2,y=4 ";
  EXPECT_EQ(json(command + R"('{"device_matrix": [2.0, 4], "tensor_map": [1, 0]}')"), clean);
  EXPECT_EQ(run(command + R"('{"device_matrix": [2, 4], "tensor_map": [1, 0], "tensor_map": [0, 1]}')"), 2);
  EXPECT_THAT(err, HasSubstr("\"tensor_map\" appears twice"));
}

TEST_F(SavedFiles, AnArrayMayBeInFortranOrderAndBigEndian) {
  write("s.json", R"({"inputs": {"a": {"shape": [2, 3], "dtype": "int16"}}, "nodes": [], "outputs": ["a"]})");
  const std::string header = npy_header(Array(DType::kInt16, {2, 3}));
  write("a.npy", with_replaced(with_replaced(header, "<", ">"), "False", "True ") +
                     std::string("\0\1\0\4\0\2\0\5\0\3\0\6", 12));
  ASSERT_EQ(run("run s.json --mesh x=2 --pin 'a=[-,x]' --input a=a.npy --output-dir out"), 0) << err;
  EXPECT_THAT(parse_npy(read_file(folder / "out/a.npy")).to_integers(),
              testing::ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST_F(SavedFiles, EachOutputGetsItsOwnFileWithinTheFolder) {
  std::string long_name = "x";
  while (long_name.size() < 300) long_name += "ä";
  const std::vector<std::string> names = {"a/b",
                                          "a%2Fb",
                                          "..",
                                          (folder / "y").string(),
                                          std::string("a\0b", 3),
                                          std::string(251, 'n'),
                                          long_name + "1",
                                          long_name + "2"};
  Json spec = {{"inputs", Json::object()}, {"nodes", Json::array()}, {"outputs", names}};
  for (size_t i = 0; i < names.size(); ++i) spec["constants"][names[i]] = {{"value", i}};
  write("s.json", spec.dump());
  const Json written = json("run s.json --devices 2 --output-dir out")["files"];
  for (size_t i = 0; i < names.size(); ++i) {
    const fs::path file = written.at(names[i]).get<std::string>();
    EXPECT_EQ(file.parent_path(), "out");
    EXPECT_EQ(parse_npy(read_file(folder / file)).to_doubles()[0], i);
  }
  EXPECT_EQ(written[names[5]], "out/" + names[5] + ".npy");
}

}  // namespace
}  // namespace shardplan
