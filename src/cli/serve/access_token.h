// The server's bearer token, which no flag holds since every user can read a command line. Space
// around it is dropped, and one that no client could send is an Error.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ingot::cli {

/// `source` is for the message, which leaves the text out.
std::string checked_token(std::string_view text, std::string_view source);
std::string read_access_token(const std::filesystem::path& file);
/// INGOT_ACCESS_TOKEN's; empty if that is not set.
std::string access_token_from_environment();

}  // namespace ingot::cli
