# frozen_string_literal: true

require 'cgi/escape'
require 'jobgate'
require 'sidekiq/web'

module Jobgate
  # The dashboard, as a tab of Sidekiq's Web UI. Its requests are routes of that UI, so they have passed the
  # application's authentication and Sidekiq's check for cross-site requests.
  module Web
    TOKEN = 'authenticity_token'
    # The application's credentials are none of the dashboard's business.
    WITHHELD = %w[HTTP_AUTHORIZATION HTTP_COOKIE HTTP_HOST].freeze
    private_constant :TOKEN, :WITHHELD

    @show_args = false
    @operator = ->(request) { request.env['REMOTE_USER'] || "Sidekiq Web at #{request.ip}" }

    class << self
      # A function of the Rack::Request. It gives a name for the record of changes, or nil for one who may only read.
      attr_accessor :operator
      # Whether the tab shows the arguments of jobs. It does not by default.
      attr_accessor :show_args

      # Sidekiq calls it.
      def registered(app)
        %w[/jobgate /jobgate/].product(%i[get post]) do |path, verb|
          app.public_send(verb, path) { Web.send(:answer, request, root_path) }
        end
      end

      private

      def answer(request, root)
        status, headers, body = Host.current.gate.request(head(request), form(request), show_args:)
        headers = headers.to_h.except('content-length')
        body = fit_in(body, root, request.env[:csrf_token]) if headers['content-type']&.start_with?('text/html')
        response(status, headers, body)
      rescue Unavailable => e
        response(503, { 'content-type' => 'text/plain' }, "jobgate: #{e.message}\n")
      end

      # Rack 2 and 3 spell the names of headers differently.
      def response(status, headers, body) = Rack::Response.new([body], status, headers).finish

      def head(request)
        own = { 'host' => request.host_with_port, 'content-type' => request.content_type.to_s }
        { method: request.request_method, target: "/?#{escaped(request.query_string)}",
          headers: [*headers(request.env), *own], operator: operator.call(request)&.to_s }
      end

      def headers(env)
        env.except(*WITHHELD).filter_map do |name, value|
          [name.delete_prefix('HTTP_').tr('_', '-'), value] if name.start_with?('HTTP_') && value.to_s.ascii_only?
        end
      end

      # Sidekiq may have read the body already, and Rack then keeps its text.
      def form(request)
        request.POST if request.post?
        fields = request.env['rack.request.form_vars'].to_s.b.split('&')
        escaped(fields.reject { |field| field.start_with?("#{TOKEN}=") }.join('&'))
      end

      def escaped(query) = query.b.gsub(/[^!-~]/n) { format('%%%02X', _1.ord) }.force_encoding(Encoding::UTF_8)

      # Adds the way back to Sidekiq, and its token to each form. Sidekiq 8.1 goes by the request's headers instead.
      def fit_in(page, root, token)
        page = page.sub(/<nav\b[^>]*>/) { %(#{_1}<a href="#{CGI.escapeHTML(root)}">Sidekiq</a>) }
        return page unless token

        field = %(<input type="hidden" name="#{TOKEN}" value="#{token}">)
        page.gsub(/<form\b[^>]*\bmethod="post"[^>]*>/i) { |tag| tag + field }
      end
    end
  end
end

if Sidekiq::VERSION.to_i >= 8
  Sidekiq::Web.configure { |web| web.register(Jobgate::Web, name: 'jobgate', tab: 'Jobgate', index: 'jobgate') }
else
  Sidekiq::Web.register(Jobgate::Web)
  Sidekiq::Web.tabs['Jobgate'] = 'jobgate'
end
