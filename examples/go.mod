module example.com/roomgate-examples

go 1.27.0
