#!/bin/bash
saved=0 right=0
[ -s /app/word.txt ] && saved=1
grep -qx lantern /app/word.txt && right=1
echo "{\"reward\": $right, \"saved\": $saved}" > /logs/verifier/reward.json
