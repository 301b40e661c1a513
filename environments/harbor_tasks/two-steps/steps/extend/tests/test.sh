#!/bin/bash
echo Lin > name.txt
if [ "$(sh greet.sh)" = "hello Lin" ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
