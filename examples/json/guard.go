// Guards a function through Weir's /json. Run it beside `weir serve examples/json/limits.yaml`.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"
)

var (
	weir   = cmp.Or(os.Getenv("WEIR_URL"), "http://127.0.0.1:8080")
	client = &http.Client{Timeout: 5 * time.Second}
)

// secondsToWait is 0 if the call may go ahead.
func secondsToWait(action, subject string) (int, error) {
	entries := []map[string]string{{"key": action, "value": subject}}
	call, err := json.Marshal(map[string]any{"domain": "app", "descriptors": []any{map[string]any{"entries": entries}}})
	if err != nil {
		return 0, err
	}
	reply, err := client.Post(weir+"/json", "application/json", bytes.NewReader(call))
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	// Reading to the end lets the connection be used again.
	body, err := io.ReadAll(reply.Body)
	switch reply.StatusCode {
	case http.StatusOK:
		return 0, err
	case http.StatusTooManyRequests:
		return strconv.Atoi(reply.Header.Get("Retry-After"))
	default:
		return 0, fmt.Errorf("weir answered %s: %s", reply.Status, body)
	}
}

func sendCode(phone string) {
	switch wait, err := secondsToWait("send_code", phone); {
	case err != nil:
		log.Fatal(err)
	case wait > 0:
		fmt.Printf("try again in %d s\n", wait)
	default:
		fmt.Println("sent a code to", phone)
	}
}

func main() {
	for range 4 {
		sendCode("+1 555 0100")
	}
}
