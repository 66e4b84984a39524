#pragma once
constexpr int WIDTH = 8;
#define ADVANCE x += WIDTH
