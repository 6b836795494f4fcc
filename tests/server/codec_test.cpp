#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "empty_service.h"
#include "server/http/json/control.h"
#include "server/http/json/element.h"
#include "server/http/json/generate.h"
#include "server/http/json/request.h"
#include "server/http/json/response.h"
#include "server/protocol/datatype.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;
using testing::Pair;

template <typename T>
using Range = std::numeric_limits<T>;

RequestBuilder builder_for(std::vector<TensorSpec> inputs, std::int64_t max_batch_size = 0) {
  static EmptyService empty;
  Model model{.name = "m",
              .inputs = std::move(inputs),
              .outputs = {spec("y", DType::kFloat32, {-1}), spec("z", DType::kInt64, {-1})},
              .max_batch_size = max_batch_size};
  return {empty.service, std::make_shared<Model>(std::move(model)), {}};
}

/// Owns the text for as long as a call that it is passed to lasts.
struct Body {
  std::string text;
  int max_depth = 100;

  operator JsonText() { return {text, text.size(), max_depth}; }
};

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

DecodedRequest decode(std::vector<TensorSpec> inputs, std::string json,
                      std::string_view binary = {}) {
  return decode_request(Body{std::move(json)}, bytes_of(binary), builder_for(std::move(inputs)));
}

/// Decodes `data` for a model that takes any tensor of this rank.
Tensor read(DType dtype, const Shape& shape, std::string_view data) {
  const std::string body =
      fmt::format(R"({{"inputs":[{{"name":"x","datatype":"{}","shape":[{}],"data":{}}}]}})",
                  datatype_of(dtype), fmt::join(shape, ","), data);
  return decode({spec("x", dtype, Shape(shape.size(), -1))}, body).built.request.inputs[0].value();
}

template <typename T>
T read_one(DType dtype, const std::string& token) {
  return read(dtype, {1}, "[" + token + "]").elements<T>()[0];
}

std::string text_of(const Tensor& tensor) {
  std::string json = "[";
  append_elements(json, tensor, 0, tensor.element_count());
  return json + "]";
}

/// The code's name and the message.
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return fmt::format("{}: {}", name_of(error.code()), error.what());
  }
  return "no error";
}

std::string read_error(DType dtype, const Shape& shape, const std::string& data) {
  return error_of([&] { read(dtype, shape, data); });
}

/// For a model whose input is x: FP32 [-1, 2].
DecodedRequest decode_x(const std::string& json, std::string_view binary = {}) {
  return decode({spec("x", DType::kFloat32, {-1, 2})}, json, binary);
}

std::string decode_error(const std::string& json, std::string_view binary = {}) {
  return error_of([&] { decode_x(json, binary); });
}

const std::string kInput = R"({"name":"x","datatype":"FP32","shape":[1,2],"data":[1,2]})";

std::string with_inputs(const std::string& inputs) { return R"({"inputs":[)" + inputs + "]}"; }

std::string with_fields(const std::string& fields) {
  return R"({"inputs":[)" + kInput + "]," + fields + "}";
}

TEST(Elements, IntegersAreExactToTheirLimits) {
  const std::string signed_text = "[-9223372036854775808,9223372036854775807,9007199254740993]";
  const Tensor tensor = read(DType::kInt64, {3}, signed_text);
  EXPECT_THAT(values_of<std::int64_t>(tensor),
              ElementsAre(INT64_MIN, INT64_MAX, (std::int64_t{1} << 53) + 1));
  EXPECT_EQ(text_of(tensor), signed_text);
  EXPECT_EQ(text_of(read(DType::kUInt64, {2}, "[18446744073709551615,-0]")),
            "[18446744073709551615,0]");
  EXPECT_EQ(text_of(read(DType::kInt8, {2}, "[-128,127]")), "[-128,127]");
}

TEST(Elements, NumbersOutOfRangeAreErrors) {
  const std::pair<DType, std::string> cases[] = {
      {DType::kInt8, "128"},
      {DType::kInt8, "-129"},
      {DType::kUInt8, "256"},
      {DType::kUInt8, "-1"},
      {DType::kInt16, "32768"},
      {DType::kUInt16, "65536"},
      {DType::kInt32, "2147483648"},
      {DType::kUInt32, "4294967296"},
      {DType::kInt64, "9223372036854775808"},
      {DType::kUInt64, "18446744073709551616"},
      {DType::kFloat32, "3.4028236e38"},
      {DType::kFloat32, "-1e39"},
      {DType::kFloat32, "0.001e+42"},
      {DType::kFloat32, "1" + std::string(50, '0') + "e-5"},
      {DType::kFloat64, "1e309"},
      {DType::kFloat64, "1e99999999999999999999"},
  };
  for (const auto& [dtype, token] : cases) {
    EXPECT_THAT(read_error(dtype, {2}, "[0," + token + "]"),
                HasSubstr("element 1 is " + token + ", which is out of range"));
  }
}

TEST(Elements, OtherTypesAreErrors) {
  for (const std::string token : {"1.5", "1.0", "1e2", "NaN", "true", "\"1\"", "01"}) {
    EXPECT_THAT(read_error(DType::kInt32, {1}, "[" + token + "]"), HasSubstr("as an integer"));
  }
  for (const std::string token : {"null", "true", "\"1\"", "{}", "1.", ".5", "+1", "1e", "1e+-2",
                                  "0x1", "nan", "NaNx", "-"}) {
    EXPECT_THAT(read_error(DType::kFloat32, {1}, "[" + token + "]"), HasSubstr("not a number"));
  }
  EXPECT_THAT(read_error(DType::kBool, {1}, "[1]"), HasSubstr("neither true nor false"));
  EXPECT_THAT(read_error(DType::kFloat16, {1}, "[1]"), HasSubstr("send it as binary"));
}

TEST(Elements, FloatsAreRoundedOnce) {
  // A hair above the midpoint of two floats: a double would hold the midpoint, and round to even.
  EXPECT_EQ(read_one<float>(DType::kFloat32, "1.00000005960464477539062500001"),
            std::nextafter(1.0F, 2.0F));
  EXPECT_EQ(read_one<float>(DType::kFloat32, "3.4028235e38"), Range<float>::max());
  EXPECT_EQ(read_one<float>(DType::kFloat32, "1e-45"), Range<float>::denorm_min());
  EXPECT_EQ(read_one<double>(DType::kFloat64, "5e-324"), Range<double>::denorm_min());
  EXPECT_EQ(read_one<double>(DType::kFloat64, "100000000000000000000000"), 1e23);
}

TEST(Elements, NumbersOfAnyLengthAreReadAsTheCLibraryReadsThem) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (int i = 0; i < 2000; ++i) {
    // Midway between two floats, where a second rounding would show.
    const float below =
        std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random), i % 40 - 4);
    const double midway = (double{below} + std::nextafter(below, Range<float>::max())) / 2;
    for (int decimals = 0; decimals <= 20; ++decimals) {
      const std::string text = fmt::format("{:.{}f}", midway, decimals);
      float narrow = 0;
      double wide = 0;
      element_parser(DType::kFloat32)(text, reinterpret_cast<std::byte*>(&narrow));
      element_parser(DType::kFloat64)(text, reinterpret_cast<std::byte*>(&wide));
      ASSERT_EQ(narrow, std::strtof(text.c_str(), nullptr)) << text;
      ASSERT_EQ(wide, std::strtod(text.c_str(), nullptr)) << text;
    }
  }
}

TEST(Elements, TinyFloatsRoundToZero) {
  const std::string data = "[1e-60,-1e-60,1e-99999999999999999999,0." + std::string(60, '0') + "1]";
  EXPECT_EQ(text_of(read(DType::kFloat32, {4}, data)), "[0.0,-0.0,0.0,0.0]");
}

TEST(Elements, SpecialValuesRoundTrip) {
  const Tensor tensor = read(DType::kFloat32, {5}, "[NaN, Infinity ,-Infinity,\r\n-Inf,-0.0]");
  const float infinity = Range<float>::infinity();
  EXPECT_THAT(values_of<float>(tensor), ElementsAre(IsNan(), infinity, -infinity, -infinity, 0));
  EXPECT_EQ(text_of(tensor), "[NaN,Infinity,-Infinity,-Infinity,-0.0]");
}

TEST(Elements, FloatsPrintShort) {
  EXPECT_EQ(text_of(tensor_of<float>(DType::kFloat32, {3}, {0.1F, 2, 1e20F})), "[0.1,2.0,1e+20]");
}

TEST(Elements, FloatsSurviveBothOurReaderAndOneThatReadsDoubles) {
  std::vector<float> values = {7.038531e-26F, -7.038531e-26F};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  while (values.size() < 5000) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    if (std::isfinite(value)) values.push_back(value);
  }
  const Shape shape = {std::ssize(values)};
  std::string json = text_of(tensor_of(DType::kFloat32, shape, values));
  EXPECT_EQ(values_of<float>(read(DType::kFloat32, shape, json)), values);
  char* next = json.data();
  for (const float value : values)
    ASSERT_EQ(static_cast<float>(std::strtod(next + 1, &next)), value);
}

TEST(Elements, AnyNonzeroByteIsTrue) {
  EXPECT_EQ(text_of(tensor_of<std::uint8_t>(DType::kBool, {3}, {0, 1, 2})), "[false,true,true]");
}

TEST(Elements, StringsAreUnescaped) {
  const Tensor tensor =
      read(DType::kBytes, {2, 2}, R"([["", "a\u0000b"], ["\ud83d\ude00", "[\""]])");
  EXPECT_THAT(values_of<std::string_view>(tensor),
              ElementsAre("", std::string_view("a\0b", 3), "\xF0\x9F\x98\x80", "[\""));
  EXPECT_THAT(read_error(DType::kBytes, {2}, R"(["a",1])"), HasSubstr("1, which is not a string"));
  EXPECT_THAT(read_error(DType::kBytes, {1}, R"(["a","b"])"), HasSubstr("got 2"));
  for (const char* half_a_pair : {R"(["\ud83d"])", R"(["\ude00"])", R"(["\ud83d\u0041"])"}) {
    EXPECT_THAT(read_error(DType::kBytes, {1}, half_a_pair), HasSubstr("not valid JSON"))
        << half_a_pair;
  }
}

TEST(Data, MayBeFlatOrNested) {
  for (const char* data : {"[1,2,3,4,5,6]", "[[1,2,3],[4,5,6]]", "[[[1,2,3]],[[4,5,6]]]"}) {
    EXPECT_EQ(text_of(read(DType::kInt32, {2, 1, 3}, data)), "[1,2,3,4,5,6]");
  }
  EXPECT_EQ(text_of(read(DType::kInt32, {}, "[7]")), "[7]");
  EXPECT_EQ(read(DType::kInt32, {2, 0}, "[[],[]]").shape(), (Shape{2, 0}));
  EXPECT_EQ(read(DType::kInt32, {0, 2}, "[]").shape(), (Shape{0, 2}));
}

TEST(Data, MustFormTheDeclaredBox) {
  for (const char* data : {"[[1,2],[3,4,5,6]]", "[[1,2,3],4,5,6]", "[1,2,3,[4,5,6]]",
                           "[[1,2,3],[4,5,[6]]]", "[[],1,2,3,4,5,6]", "[1,2,3,4,5,6,[]]"}) {
    EXPECT_THAT(read_error(DType::kInt32, {2, 3}, data), HasSubstr("ragged")) << data;
  }
  EXPECT_THAT(read_error(DType::kInt32, {2, 3}, "[[1,2],[3,4],[5,6]]"),
              HasSubstr("the shape is [2, 3], but the data is nested as [3, 2]"));
  EXPECT_THAT(read_error(DType::kInt32, {2}, "[1]"),
              HasSubstr("expected 2 elements for the shape [2], got 1"));
  EXPECT_THAT(read_error(DType::kInt32, {2}, "[1,2,3]"), HasSubstr("got 3"));
}

TEST(Data, AShapeAloneAllocatesNothing) {
  // Allocating would fail with "out of memory" instead.
  EXPECT_THAT(read_error(DType::kInt32, {std::int64_t{1} << 58}, "[1]"), HasSubstr("got 1"));
  EXPECT_THAT(read_error(DType::kBytes, {std::int64_t{1} << 58}, "[\"\"]"), HasSubstr("got 1"));
  EXPECT_THAT(read_error(DType::kInt32, {INT64_MAX, 4}, "[1]"), HasSubstr("too large"));
}

TEST(Decoding, DepthIsLimited) {
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  EXPECT_THAT(read_error(DType::kInt32, {1}, deep), HasSubstr("more than 100 deep"));
  EXPECT_THAT(decode_error(with_fields(R"("other":)" + deep)), HasSubstr("more than 100 deep"));
}

TEST(Decoding, DepthCountsFromTheOutermostObject) {
  const auto error = [](int max_depth) {
    return error_of([&] {
      decode_request(Body{with_inputs(kInput), max_depth}, {},
                     builder_for({spec("x", DType::kFloat32, {1, 2})}));
    });
  };
  EXPECT_EQ(error(4), "no error");
  EXPECT_THAT(error(3), HasSubstr("more than 3 deep"));

  const auto nested = [](int depth) {
    return Body{R"({"a":)" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}",
                kDeepestJson};
  };
  EXPECT_FALSE(decode_index(nested(kDeepestJson)));
  EXPECT_THROW(decode_index(nested(kDeepestJson + 1)), Error);
}

TEST(Decoding, TakesAnyOrderAndSpellingThatJsonAllows) {
  const DecodedRequest decoded = decode_x(
      "\xEF\xBB\xBF"
      R"( {"outputs":null,"other":{"a":[1,null,"b"]},"inputs":[{"d\u0061ta":[[3,4]],"note":[[0]],)"
      R"("shape":[1,2],"datatype":"FP32","name":"\u0078"}],"id":"a\"b"})"
      "\r\n");
  EXPECT_EQ(text_of(*decoded.built.request.inputs[0]), "[3.0,4.0]");
  EXPECT_EQ(decoded.built.request.id, "a\"b");
  EXPECT_THAT(decoded.built.request.outputs, ElementsAre(0, 1));
  EXPECT_FALSE(decoded.binary_outputs.includes(1));
}

TEST(Decoding, AnOutputsOwnChoiceOfBinaryWins) {
  const DecodedRequest decoded =
      decode_x(with_fields(R"("outputs":[{"name":"z"},{"parameters":{"binary_data":false},)"
                           R"("name":"y"}],"parameters":{"binary_data_output":true})"));
  EXPECT_THAT(decoded.built.request.outputs, ElementsAre(1, 0));
  EXPECT_TRUE(decoded.binary_outputs.includes(0));
  EXPECT_FALSE(decoded.binary_outputs.includes(1));
}

TEST(Decoding, ParametersKeepTheirTypes) {
  const Request request =
      decode_x(with_fields(R"("parameters":{"a":-1,"b":0.5,"c":18446744073709551615,"d":"\n",)"
                           R"("e":false,"f":-0,"g":1.0,"timeout":7,"binary_data_output":true})"))
          .built.request;
  EXPECT_EQ(request.parameters, (Parameters{{"a", std::int64_t{-1}},
                                            {"b", 0.5},
                                            {"c", UINT64_MAX},
                                            {"d", std::string("\n")},
                                            {"e", false},
                                            {"f", std::uint64_t{0}},
                                            {"g", 1.0}}));
  EXPECT_EQ(request.timeout.count(), 7);
}

TEST(Decoding, AnOptionalInputMayBeLeftOut) {
  TensorSpec optional = spec("w", DType::kInt8, {1});
  optional.optional = true;
  const Request request =
      decode({optional, spec("x", DType::kFloat32, {1, 2})}, with_inputs(kInput)).built.request;
  EXPECT_FALSE(request.inputs[0]);
  EXPECT_EQ(text_of(*request.inputs[1]), "[1.0,2.0]");
}

TEST(Decoding, NamesWhatIsWrong) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "not valid JSON"},
      {"[]", "must be a JSON object"},
      {with_inputs(kInput) + "{}", "text follows its end"},
      {with_fields(R"("other":tru)"), "not valid JSON"},
      {with_fields("\"id\":\"\xFF\""), "UTF-8"},
      {with_fields(R"("id":7)"), "'id' must be a string, got 7"},
      {with_fields(R"("inputs":[])"), "'inputs' is given twice"},
      {"{}", "missing 'x'"},
      {with_inputs(kInput + "," + kInput), "input 'x' is given twice"},
      {with_inputs("{}"), "no 'name'"},
      {with_inputs(R"({"name":"x","shape":[1.5]})"), "must hold 64-bit integers, got 1.5"},
      {with_inputs(R"({"name":"q","datatype":"FP32","shape":[1,2]})"),
       "no input 'q': expected one of 'x'"},
      {with_inputs(R"({"name":"x","datatype":"BYTES","shape":[1,2]})"),
       "expected the datatype FP32, got BYTES"},
      {with_inputs(R"({"name":"x","datatype":"FP32","shape":[2]})"),
       "expected rank 2, shape [-1, 2]; got rank 1, shape [2]"},
      {with_inputs(R"({"name":"x","datatype":"FP32","shape":[1,3]})"),
       "expected the shape [-1, 2], got [1, 3]"},
      {with_inputs(R"({"name":"x","datatype":"FP32","shape":[-1,2]})"), "got [-1, 2]"},
      {with_inputs(R"({"name":"x","datatype":"FP32","shape":[1,2]})"), "and has 0"},
      {with_fields(R"("outputs":[{"name":"q"}])"), "no output 'q': expected one of 'y', 'z'"},
      {with_fields(R"("outputs":[{"name":"y"},{"name":"y"}])"), "requested twice"},
      {with_fields(R"("parameters":{"a":[1]})"), "got an array"},
      {with_fields(R"("parameters":{"timeout":-1})"), "0 or more"},
      {with_fields(R"("parameters":{"triton_a":1})"), "reserved"},
      {with_inputs(R"({"name":"x","datatype":"FP32","shape":[1,2],"data":[1,2],)"
                   R"("parameters":{"binary_data_size":8}})"),
       "and has 2"},
      {with_fields(R"("outputs":[{"name":"y","parameters":{"binary_data":1}}])"), "true or false"},
      {with_fields(R"("outputs":[{"name":"y","parameters":{"binary_data":true,)"
                   R"("shared_memory_region":"r"}}])"),
       "give one"},
      {with_fields(R"("parameters":{"sequence_id":0,"sequence_start":false})"), "no error"},
  };
  for (const auto& [body, message] : cases) EXPECT_THAT(decode_error(body), HasSubstr(message));
}

TEST(Decoding, EveryTruncationOrLostCharacterIsHandled) {
  const std::string body = with_fields(R"("outputs":[{"name":"y","parameters":{"a":"b"}}])");
  for (std::size_t i = 0; i < body.size(); ++i) {
    EXPECT_THAT(decode_error(body.substr(0, i)), testing::StartsWith("invalid_argument"));
    if (std::string_view("{}[]\":").find(body[i]) != std::string_view::npos) {
      EXPECT_THAT(decode_error(std::string(body).erase(i, 1)),
                  testing::StartsWith("invalid_argument"))
          << i;
    }
  }
}

std::string binary_input(std::string_view name, DType dtype, std::string_view shape, int size) {
  return fmt::format(
      R"({{"name":"{}","datatype":"{}","shape":{},"parameters":{{"binary_data_size":{}}}}})", name,
      datatype_of(dtype), shape, size);
}

TEST(Binary, TensorsFollowInTheOrderOfTheJsonAtAnyOffset) {
  const double value = 0.1;
  for (std::size_t shift = 0; shift < sizeof value; ++shift) {
    const std::string json = with_inputs(binary_input("b", DType::kUInt8, "[1]", 1) + "," +
                                         binary_input("a", DType::kFloat64, "[1]", 8)) +
                             std::string(shift, ' ');
    const std::string bytes(reinterpret_cast<const char*>(&value), sizeof value);
    std::string body = fmt::format("{}\x07{}", json, bytes);
    const JsonText text(body, json.size(), 100);
    const Tensors inputs =
        decode_request(
            text, bytes_of(body).subspan(json.size()),
            builder_for({spec("a", DType::kFloat64, {1}), spec("b", DType::kUInt8, {1})}))
            .built.request.inputs;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(inputs[0]->data()) % sizeof value, 0);
    EXPECT_EQ(text_of(*inputs[0]) + text_of(*inputs[1]), "[0.1][7]");
  }
}

TEST(Binary, SizesMustAgree) {
  const auto error = [](std::string_view shape, int declared, int sent) {
    const std::string json = with_inputs(binary_input("x", DType::kFloat32, shape, declared));
    return decode_error(json, std::string(sent, '\0'));
  };
  EXPECT_EQ(error("[1,2]", 8, 8), "no error");
  EXPECT_THAT(error("[1,2]", 4, 4), HasSubstr("expected 8 bytes for FP32 of shape [1, 2], got 4"));
  EXPECT_THAT(error("[1,2]", 8, 7), HasSubstr("is 8, but 7 bytes are left"));
  EXPECT_THAT(error("[1,2]", 8, 9), HasSubstr("1 bytes after the JSON"));
  EXPECT_THAT(error("[1,2]", -8, 8), HasSubstr("0 or more"));
  EXPECT_THAT(error("[100000000000000000,2]", 8, 8), HasSubstr("got 8"));
}

/// For a model that batches.
Tensor read_bare(DType dtype, const Shape& shape, std::string_view body) {
  const DecodedRequest decoded =
      decode_bare_tensor(bytes_of(body), builder_for({spec("x", dtype, shape)}, 8));
  EXPECT_TRUE(decoded.binary_outputs.includes(1));
  return *decoded.built.request.inputs[0];
}

TEST(Binary, ABareTensorIsOneRow) {
  EXPECT_EQ(read_bare(DType::kInt16, {-1, -1, 2}, std::string(12, '\1')).shape(), (Shape{1, 3, 2}));
  EXPECT_EQ(read_bare(DType::kInt16, {-1, -1, 2}, "").shape(), (Shape{1, 0, 2}));
  EXPECT_THAT(error_of([] { read_bare(DType::kInt16, {-1, -1, 2}, std::string(13, '\1')); }),
              HasSubstr("got 13"));
  EXPECT_THAT(error_of([] { read_bare(DType::kInt8, {-1, -1, -1}, "ab"); }),
              HasSubstr("describe it in JSON"));
}

TEST(Binary, BareBytesAreOneElementWithoutALength) {
  const Tensor tensor = read_bare(DType::kBytes, {-1, 1}, "\xFF image");
  EXPECT_EQ(tensor.shape(), (Shape{1, 1}));
  EXPECT_THAT(values_of<std::string_view>(tensor), ElementsAre("\xFF image"));
  EXPECT_THAT(error_of([] { read_bare(DType::kBytes, {-1, -1}, "ab"); }),
              HasSubstr("describe it in JSON"));
}

Request generate(const Shape& shape, std::string json) {
  return decode_generate(Body{std::move(json)}, builder_for({spec("x", DType::kInt32, shape)}))
      .request;
}

TEST(Generate, TheInnermostFreeAxisTakesUpTheElements) {
  const auto shape_of = [](const Shape& pattern, const std::string& data) {
    return generate(pattern, R"({"x":)" + data + "}").inputs[0]->shape();
  };
  EXPECT_EQ(shape_of({-1, -1, 2}, "[1,2,3,4,5,6]"), (Shape{1, 3, 2}));
  EXPECT_EQ(shape_of({-1, 1}, "7"), (Shape{1, 1}));
  EXPECT_EQ(shape_of({-1, -1}, "[]"), (Shape{1, 0}));
  EXPECT_EQ(shape_of({-1, 0}, "[]"), (Shape{1, 0}));
  EXPECT_EQ(shape_of({}, "7"), Shape{});
}

TEST(Generate, InputsAndParametersStandAtEitherLevel) {
  const Request request =
      generate({-1}, R"({"a":1,"id":"r","n":null,"parameters":{"x":[4,5],"id":"p","priority":2}})");
  EXPECT_EQ(text_of(*request.inputs[0]), "[4,5]");
  EXPECT_EQ(request.id, "r");
  EXPECT_EQ(request.priority, 2);
  EXPECT_EQ(request.parameters, (Parameters{{"a", std::uint64_t{1}}, {"id", std::string("p")}}));
}

TEST(Generate, NamesWhatIsWrong) {
  const std::pair<std::string, std::string> cases[] = {
      {"{}", "missing 'x'"},
      {R"({"x":[1,2,3]})", "expected 4 elements for the shape [2, 2], got 3"},
      {R"({"x":[[1,2],[3,4]]})", "element 0 is an array"},
      {R"({"x":{}})", "element 0 is an object"},
      {R"({"x":[1,2],"parameters":{"x":[1,2]}})", "given twice"},
      {R"({"x":[1,2],"X":[1,2]})", "no input 'X'"},
      {R"({"x":[1,2],"parameters":{"a":{}}})", "got an object"},
      {R"({"x":[1,2],"parameters":"a"})", "'parameters' must be an object"},
      {R"({"x":[1,2],"id":1})", "'id' must be a string"},
      {R"({"x":[1,2})", "not valid JSON"},
  };
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(error_of([&json = body] { generate({-1, 2}, json); }), HasSubstr(message));
  }
}

TEST(Control, FilesAreInBase64WithAnyLineBreaks) {
  const ModelOverrides overrides = decode_load(
      Body{R"({"parameters":{"config":"{\"a\":1}","file:1\/a":"AP8+\nLw==\r\n","file:b":""}})"});
  EXPECT_EQ(overrides.config_json, R"({"a":1})");
  EXPECT_THAT(overrides.files, ElementsAre(Pair("1/a", std::string("\0\xFF>/", 4)), Pair("b", "")));

  const std::string groups(64, 'A');
  for (const std::string& bad : {std::string("AP8"), std::string("AP8+-w=="), std::string("A*8+"),
                                 std::string("Lw==AP8+"), groups + "A", groups + "A==="}) {
    EXPECT_THAT(error_of([&] { decode_load(Body{R"({"parameters":{"file:a":")" + bad + "\"}}"}); }),
                HasSubstr("'file:a' must be in base64"))
        << bad;
  }
}

TEST(Control, ABodyMayBeEmpty) {
  for (const char* text : {"", " \r\n", "{}", R"({"parameters":null})"}) {
    EXPECT_FALSE(decode_index(Body{text}));
    EXPECT_FALSE(decode_unload(Body{text}));
    EXPECT_FALSE(decode_load(Body{text}).config_json);
  }
  EXPECT_TRUE(decode_index(Body{R"({"ready":true})"}));
  EXPECT_TRUE(decode_unload(Body{R"({"parameters":{"unload_dependents":true}})"}));
}

TEST(Control, NullClearsATraceSettingAndLeavesALogSetting) {
  EXPECT_THAT(decode_trace_settings(Body{R"({"a":null,"b":["x","y"],"c":"1","d":-1 })"}),
              ElementsAre(Pair("a", IsEmpty()), Pair("b", ElementsAre("x", "y")),
                          Pair("c", ElementsAre("1")), Pair("d", ElementsAre("-1"))));
  EXPECT_EQ(decode_log_settings(Body{R"({"a":null,"b":true})"}), (Parameters{{"b", true}}));
}

Request request_to(std::string model, std::string id) {
  return {.model = std::make_shared<Model>(Model{.name = std::move(model)}), .id = std::move(id)};
}

Tensor strings(const std::vector<std::string_view>& texts) {
  return Tensor::of_bytes({std::ssize(texts)}, texts);
}

const Tensor kMatrix = tensor_of<std::int32_t>(DType::kInt32, {1, 2}, {5, 6});

TEST(Encoding, EscapesTextAndSetsBinaryTensorsAside) {
  const ReplyOutput outputs[] = {{.position = 0, .name = "b", .tensor = kMatrix},
                                 {.position = 2, .name = "a\"", .tensor = kMatrix}};
  const HttpResponse encoded = encode_response(request_to("caf\xC3\xA9\xFF", "\\\n"), {}, outputs,
                                               {.chosen = {true, true, false}});
  EXPECT_EQ(encoded.text,
            R"({"id":"\\\n","model_name":"café)"
            "\xEF\xBF\xBD"
            R"(","model_version":"1","outputs":[)"
            R"({"name":"b","datatype":"INT32","shape":[1,2],"parameters":{"binary_data_size":8}},)"
            R"({"name":"a\"","datatype":"INT32","shape":[1,2],"data":[5,6]}]})");
  ASSERT_EQ(encoded.binary.size(), 1);
  EXPECT_EQ(encoded.binary[0].data(), kMatrix.data());
}

TEST(Encoding, AnOutputInSharedMemoryHasNoData) {
  const ReplyOutput output{.name = "y", .tensor = kMatrix, .in_shared_memory = true};
  const HttpResponse encoded = encode_response(request_to("m", ""), {{"a", 2.0}, {"b", -1L}},
                                               {&output, 1}, {.by_default = true});
  EXPECT_EQ(encoded.text,
            R"({"model_name":"m","model_version":"1","parameters":{"a":2.0,"b":-1},"outputs":[)"
            R"({"name":"y","datatype":"INT32","shape":[1,2]}]})");
  EXPECT_THAT(encoded.binary, IsEmpty());
}

TEST(Encoding, RefusesWhatJsonWouldAlter) {
  const auto error = [](Tensor tensor, const Parameters& parameters = {}) {
    const ReplyOutput output{.name = "y", .tensor = std::move(tensor)};
    return error_of([&] { encode_response(request_to("m", ""), parameters, {&output, 1}, {}); });
  };
  for (const char* text : {"\xFF", "cut \xE2\x82", "\xC0\x80", "\xED\xA0\x80"}) {
    EXPECT_THAT(error(strings({"fine", text})), HasSubstr("'y': element 1 is not UTF-8"));
  }
  EXPECT_THAT(error(Tensor(DType::kBFloat16, {0})), HasSubstr("BF16 cannot be sent as JSON"));
  EXPECT_THAT(error(kMatrix, {{"p", std::string("\xFF")}}), HasSubstr("'p' that is not UTF-8"));
}

TEST(Encoding, GeneratedFieldsAreUnwrappedAndNeverRepeated) {
  const ReplyOutput outputs[] = {{.name = "id", .tensor = kMatrix},
                                 {.name = "none", .tensor = strings({})},
                                 {.name = "text", .tensor = strings({"a\nb"})}};
  EXPECT_EQ(encode_generated(request_to("m", "r"), {{"text", true}, {"z", 0.5}}, outputs),
            R"({"id":[5,6],"model_name":"m","model_version":"1","none":[],"text":"a\nb","z":0.5})");
}

}  // namespace
}  // namespace ingot::server
