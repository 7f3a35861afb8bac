// Prints UCP's resources. Of UCX's libraries, it names only libucp.
#include <ucp/api/ucp.h>

#include <cstdio>
#include <memory>

int main() {
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG;
  ucp_context_h context = nullptr;
  if (ucp_init(&params, nullptr, &context) != UCS_OK) return 1;
  const std::unique_ptr<ucp_context, void (*)(ucp_context_h)> owner(context, ucp_cleanup);
  ucp_context_print_info(context, stdout);
}
