# find_package(QMP) gives the target QMP::qmp.
set(QMP_MPI OFF)
if(NOT TARGET QMP::qmp)
  get_filename_component(_qmp_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(QMP::qmp SHARED IMPORTED)
  set_target_properties(QMP::qmp PROPERTIES
    IMPORTED_LOCATION "${_qmp_prefix}/lib/libqmp.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_qmp_prefix}/include")
  unset(_qmp_prefix)
endif()
