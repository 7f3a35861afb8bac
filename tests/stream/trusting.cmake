# libtrusting.so: the module, changed to take a send completion as proof of delivery. The changed
# copies come before the transport library on the link line, and so replace its members.

# mutate(FILE OLD NEW [OLD NEW]...)
function(mutate file)
  set(original ${PROJECT_SOURCE_DIR}/src/transport/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  math(EXPR last "${ARGC} - 2")
  foreach(old RANGE 1 ${last} 2)
    math(EXPR new "${old} + 1")
    string(FIND "${text}" "${ARGV${old}}" at)
    if(at EQUAL -1)
      message(FATAL_ERROR "${file} no longer has: ${ARGV${old}}")
    endif()
    string(REPLACE "${ARGV${old}}" "${ARGV${new}}" text "${text}")
  endforeach()
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}" @ONLY)
  target_sources(trusting PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${file})
endfunction()

add_library(trusting SHARED)
target_link_libraries(trusting PRIVATE rebound_ucx)
set_target_properties(trusting PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Once the NIC has completed all that was posted, those frames leave the log.
mutate(channel_post.cpp
  "if (!link_->post(request))"
  "request.send_flags |= IBV_SEND_SIGNALED; if (!link_->post(request))"
  "link_->complete(ticket);"
  "link_->complete(ticket);
   if (ticket == link_->last_ticket() && log_.all_posted()) acknowledge(log_.frames(), log_.released());")
# So the peer's count has no say, and the peer carries on after a gap.
mutate(channel_receive.cpp
  "protocol::widen(header.received, log_.acked())" "log_.acked()"
  "if (cargo == Cargo::kControl) {"
  "while (cargo != Cargo::kControl && inbound_.classify(number) == protocol::Inbound::Arrival::kGap)
     inbound_.accept(Cargo::kStores);
   if (cargo == Cargo::kControl) {")
mutate(channel_fault.cpp
  "acknowledge(counts.received," "acknowledge(std::max(counts.received, log_.acked()),")
