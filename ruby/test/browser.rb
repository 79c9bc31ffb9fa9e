# frozen_string_literal: true

require 'selenium-webdriver'

# Headless Chromium, for a FleetTest.
module Browser
  FLAGS = %w[--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update
             --disable-dev-shm-usage --window-size=1280,900].freeze

  def in_browser
    port = TCPServer.open('127.0.0.1', 0) { |probe| probe.addr[1] }
    start('chromedriver', "--port=#{port}")
    wait_until('chromedriver listens') { TestRedis.listening?(port) }
    # Chromium's sandbox does not start as root.
    args = [*FLAGS, "--user-data-dir=#{@folder}/chromium", *('--no-sandbox' if Process.uid.zero?)]
    capabilities = Selenium::WebDriver::Chrome::Options.new(args:)
    browser = Selenium::WebDriver.for(:remote, url: "http://127.0.0.1:#{port}", capabilities:)
    yield browser
  ensure
    browser&.quit
  end
end
