// Prints UCT's memory domains. Of UCX's libraries, it names only libuct.
#include <uct/api/uct.h>

#include <cstdio>
#include <memory>
#include <span>
#include <vector>

int main() {
  uct_component_h* components = nullptr;
  unsigned count = 0;
  if (uct_query_components(&components, &count) != UCS_OK) return 1;
  const std::unique_ptr<uct_component_h, void (*)(uct_component_h*)> owner(
      components, uct_release_component_list);
  for (uct_component_h component : std::span(components, count)) {
    uct_component_attr_t found{UCT_COMPONENT_ATTR_FIELD_NAME |
                               UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    if (uct_component_query(component, &found) != UCS_OK) return 1;
    std::vector<uct_md_resource_desc_t> domains(found.md_resource_count);
    found.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    found.md_resources = domains.data();
    if (uct_component_query(component, &found) != UCS_OK) return 1;
    for (const auto& domain : domains) std::printf("%s/%s\n", found.name, domain.md_name);
  }
}
