#!/bin/sh
# Makes scratch/origin.git, a bare repository with the sample in it, and scratch/checkout, its clone.
set -eu
cd "$(dirname "$0")"
[ ! -e scratch ] || { echo "scratch/ exists. To start again, delete it and .fleet/." >&2; exit 1; }
git init -q --bare --initial-branch main scratch/origin.git
git init -q --initial-branch main scratch/checkout
cp sample/*.py scratch/checkout
cd scratch/checkout
git add .
git -c user.name=Fleet -c user.email=fleet@localhost commit -qm "Add prices"
git remote add origin "$(cd ../origin.git && pwd)"
git push -q origin main
