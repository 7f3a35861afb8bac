#pragma once

#include <cstddef>
#include <cstdio>
#include <string>
#include <type_traits>

// Describes types as the machine sees them, so that declarations with other names can be compared.
namespace rebound::ucx::abi {

template <class Type>
std::string shape();

template <class Result, class... Arguments>
std::string signature(Result (*)(Arguments...)) {
  std::string arguments;
  ((arguments += (arguments.empty() ? "" : ", ") + shape<Arguments>()), ...);
  return shape<Result>() + " (" + arguments + ")";
}

template <class Type>
std::string shape() {
  if constexpr (std::is_function_v<std::remove_pointer_t<Type>>) {
    return signature(std::decay_t<Type>());
  } else if constexpr (std::is_void_v<Type>) {
    return "void";
  } else if constexpr (std::is_pointer_v<Type> || std::is_unbounded_array_v<Type>) {
    return "pointer";
  } else if constexpr (std::is_integral_v<Type> || std::is_enum_v<Type>) {
    return "int" + std::to_string(8 * sizeof(Type));
  } else {
    return std::to_string(sizeof(Type)) + " bytes";
  }
}

// Where a member of `Owner` is, and its shape. The name need not exist.
#define REBOUND_MEMBER(Owner, name)                                                                \
  []<class Type>(Type* owner) -> std::string {                                                     \
    if constexpr (requires { owner->name; }) {                                                     \
      return "at " + std::to_string(offsetof(Type, name)) + ", " + shape<decltype(owner->name)>(); \
    } else {                                                                                       \
      return "absent";                                                                             \
    }                                                                                              \
  }(static_cast<Owner*>(nullptr))

class Findings {
 public:
  void compare(const char* owner, const char* part, const std::string& declared,
               const std::string& found) {
    if (declared == "absent" && found == "absent") return;
    ++compared_;
    // A stub is declared without arguments, and suits any.
    const bool stub = declared.ends_with("()");
    if (stub ? found.starts_with(declared.substr(0, declared.size() - 1)) : found == declared)
      return;
    ++differences_;
    std::printf("%s, %s\n  declared: %s\n  found:    %s\n", owner, part, declared.c_str(),
                found.c_str());
  }

  bool conclude() const {
    std::printf("%d of %d sizes, members, values and signatures differ\n", differences_, compared_);
    return differences_ == 0;
  }

 private:
  int compared_ = 0;
  int differences_ = 0;
};

}  // namespace rebound::ucx::abi
