#!/bin/bash
echo Ada > name.txt
