#!/bin/sh
# Builds the programs of programs.tsv, from checkouts of HeCBench and of NVIDIA's cuda-samples.
# Usage: build_programs.sh HECBENCH SAMPLES FOLDER
set -eu
hecbench=$1 samples=$2 folder=$3
mkdir -p "$folder"
grep -v '^#' "$(dirname "$0")/programs.tsv" | cut -f 1 | sort -u | while read -r name; do
    case $name in
        hec-*) sources=$hecbench/src/${name#hec-}-cuda ;;
        *) sources=$(echo "$samples"/Samples/*/"$name") ;;
    esac
    find "$sources" \( -name '*.cu' -o -name '*.cpp' \) -print0 |
        xargs -0 nvcc -O3 -lineinfo -std=c++17 -arch="${ARCH:-native}" -I"$samples/Common" -o "$folder/$name"
done
