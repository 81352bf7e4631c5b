# find_package(ringtap) gives ringtap::ringtap, the shared library, and ringtap::static.
if(NOT TARGET ringtap::ringtap)
  get_filename_component(_ringtap_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(ringtap::ringtap SHARED IMPORTED)
  set_target_properties(ringtap::ringtap PROPERTIES
    IMPORTED_LOCATION "${_ringtap_prefix}/lib/libringtap.so.0"
    INTERFACE_INCLUDE_DIRECTORIES "${_ringtap_prefix}/include")
  add_library(ringtap::static STATIC IMPORTED)
  set_target_properties(ringtap::static PROPERTIES
    IMPORTED_LOCATION "${_ringtap_prefix}/lib/libringtap.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_ringtap_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
endif()
