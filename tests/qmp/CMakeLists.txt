# Finds the installed QMP as QDP++ and QUDA do.
cmake_minimum_required(VERSION 3.13)
project(machine C)
find_package(QMP 2.5 REQUIRED)
add_executable(machine machine.c)
target_compile_options(machine PRIVATE -Wall -Wextra -Werror)
target_link_libraries(machine QMP::qmp)
