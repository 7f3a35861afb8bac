cmake_minimum_required(VERSION 3.24)
project(Rebound VERSION 0.1.0 LANGUAGES CXX)

include(cmake/Settings.cmake)
