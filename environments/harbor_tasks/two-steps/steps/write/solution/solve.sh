#!/bin/bash
echo 'echo hello' > greet.sh
