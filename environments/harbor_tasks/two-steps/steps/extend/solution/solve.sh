#!/bin/bash
echo 'echo hello $(cat name.txt)' > greet.sh
